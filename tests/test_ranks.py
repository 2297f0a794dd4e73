"""Two real ranks that replay their passes. With a GPU they share it, over gloo and over NCCL."""

import pytest
import torch

from support.encoders import save_tiny_encoder
from support.two_ranks import GPU, fit, outcome, start

pytestmark = pytest.mark.slow
needs_gpu = pytest.mark.skipif(not GPU, reason="needs a GPU")


@pytest.fixture(scope="module")
def overrides(tiny, tmp_path_factory):
    encoder = save_tiny_encoder(tmp_path_factory.mktemp("deep"), num_hidden_layers=3)
    stage1 = "stage1.batch_size=64", "stage1.lr=1e-4", "stage1.full_graphs=true"
    return [*tiny, f"model.encoder={encoder}", "model.dropout=0", *stage1]


@pytest.mark.parametrize(
    "arguments",
    [
        {"accumulate_grad_batches": 2},
        pytest.param({"tuned": False}, marks=needs_gpu),
        {"precision": "bf16-mixed"},
        pytest.param({"backend": "nccl"}, marks=needs_gpu),
        pytest.param({"backend": "nccl", "tuned": False, "accumulate_grad_batches": 2}, marks=needs_gpu),
        pytest.param({"backend": "nccl", "precision": "bf16-mixed"}, marks=needs_gpu),
        pytest.param({"backend": "nccl", "precision": "16-mixed", "gradient_clip_val": 0.1}, marks=needs_gpu),
    ],
    ids=str,
)
@pytest.mark.thorough
def test_ranks_that_record_at_different_steps_train_and_encode_as_one_does(overrides, tmp_path, arguments):
    with start(overrides=overrides, out=str(tmp_path), **arguments) as jobs:
        expected = outcome(fit(overrides, gradient_clip_val=arguments.get("gradient_clip_val")))
        assert [job.finish(120) for job in jobs] == [0, 0], [job.output for job in jobs]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert first["shapes"][0] == 1 and second["shapes"][:4] == [0, 0, 0, 1] and second["shapes"][-1] == 1
    assert torch.equal(first["moments"], second["moments"])
    tolerance = 0.03 if "precision" in arguments else 1e-3
    assert (first["moments"] - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("fault", ["signal", pytest.param("exception", marks=needs_gpu)])
def test_a_fault_in_stage_2_ends_the_rank_promptly(overrides, tmp_path, fault):
    with start(overrides=overrides, out=str(tmp_path), backend="nccl" if GPU else "gloo", fault=fault) as jobs:
        jobs[0].wait_for((tmp_path / "0.pt").exists)
        assert jobs[0].finish(20) == (143 if fault == "signal" else 1), jobs[0].output
        if fault == "exception":
            assert jobs[1].finish(20) == 1 and "A fault in stage 2" in jobs[1].output
