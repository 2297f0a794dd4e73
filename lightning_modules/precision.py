"""Which precision is fastest where, under Lightning's names."""

import torch

MIXED_PRECISION = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
_NARROWEST_FOR_CPU_BF16 = 256  # Below this, the casts cost more than the products gain.


def fastest_precision(accelerator: str, encoder_width: int) -> str:
    """Returns mixed precision on GPUs, and on CPUs that have bfloat16 instructions."""
    if accelerator in ("gpu", "cuda"):
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    native_bf16 = accelerator == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16-mixed" if native_bf16 and encoder_width >= _NARROWEST_FOR_CPU_BF16 else "32-true"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Returns the context in which to compute with this precision."""
    return torch.autocast(device.type, MIXED_PRECISION.get(precision), enabled=precision in MIXED_PRECISION)
