"""Building settings: the schema's defaults, then a preset or YAML file, then overrides."""

import os
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from annoshot.errors import InputError, first_line, listing, suggest
from annoshot.settings import Settings, walk

Overrides = Iterable[str] | Mapping[str, Any]

_DECLARED = {key: declared for key, declared, _ in walk(Settings())}
_CONFIGS = resources.files("annoshot.configs")
_PRESETS = {file.name.removesuffix(".yaml"): file for file in _CONFIGS.iterdir() if file.name.endswith(".yaml")}
_TEMPLATES = {file.name: file for folder in ("sweeps", "slurm") for file in (_CONFIGS / folder).iterdir()}


def preset_names() -> list[str]:
    """Returns the names of the presets that ship with the package."""
    return sorted(_PRESETS)


def shipped_names() -> list[str]:
    """Returns the names of the sweep files and job scripts that ship with the package."""
    return sorted(_TEMPLATES)


def shipped_file(name: str) -> str:
    """Returns the text of one of `shipped_names`."""
    if name not in _TEMPLATES:
        raise InputError(f"There is no template {name}. {suggest(name, shipped_names())}")
    return _TEMPLATES[name].read_text(encoding="utf-8")


def load_settings(source: Settings | str | Path = "demo", overrides: Overrides = ()) -> Settings:
    """Returns checked settings.

    Args:
        source: A preset's name, a YAML file (which may extend a preset by `base: NAME`) or settings.
        overrides: `key=value` strings as on the command line, or values by dotted key.

    Raises:
        InputError: A key is unknown or a value is not allowed.
    """
    if isinstance(overrides, Mapping):
        chosen = list(dotted(overrides))
    else:
        chosen = [_parse_override(override) for override in overrides]
    if isinstance(source, Settings):
        layers = [list(source.flat().items())]
    else:
        layers = [[("out", f"runs/{Path(source).stem}")], *_yaml_layers(str(source))]
    merged = OmegaConf.structured(Settings)
    for layer in (*layers, chosen):
        if any(key == "stage1.budget" for key, _ in layer):
            merged.stage1.annotators = None  # A later budget replaces earlier names.
        for key, value in layer:
            _assign(merged, key, value)
    settings = cast(Settings, OmegaConf.to_object(merged))
    settings.check()
    settings.out = str(_trial_folder(Path(settings.out).expanduser()))
    return settings


def commented_yaml(settings: Settings) -> str:
    """Returns the settings as a YAML file with each one's meaning beside it."""
    lines, current_section = [], ""
    for key, declared, value in walk(settings):
        section, _, name = key.rpartition(".")
        if section and section != current_section:
            lines.append(f"{section}:")
        current_section = section
        written = yaml.safe_dump([value], default_flow_style=True, width=10_000).strip()[1:-1]
        choices = f" [{', '.join(declared.metadata['choices'])}]" if "choices" in declared.metadata else ""
        entry = f"{'  ' if section else ''}{name}: {written}"
        lines.append(f"{entry:<32}  # {declared.metadata['meaning']}{choices}")
    return "\n".join(lines)


def _yaml_layers(source: str) -> list[list[tuple[str, Any]]]:
    file = _PRESETS.get(source) or Path(source).expanduser()
    if not file.is_file():
        raise InputError(f"{source} is neither a preset nor a YAML file. The presets are {listing(preset_names())}.")
    try:
        content = yaml.safe_load(file.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {source} as YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise InputError(f"{source} must hold settings as `key: value` lines. See `annoshot settings`.")
    content.pop("record", None)  # A run folder's config.yaml is a valid settings file.
    base = content.pop("base", None)
    if base is not None and str(base) not in _PRESETS:
        raise InputError(f"base in {source} must name a preset. {suggest(str(base), preset_names())}")
    return [*(_yaml_layers(base) if base else []), list(dotted(content))]


def dotted(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the values of nested settings by dotted key."""
    for name, value in values.items():
        if isinstance(value, Mapping) and f"{prefix}{name}" not in _DECLARED.keys() - {"trainer"}:
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", str(value) if isinstance(value, Path) else value


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not equals or key.startswith("-"):
        raise InputError(f"Write settings as key=value, such as adapt.k=32, not {override!r}.")
    if text in ("None", "null"):  # W&B agents send None.
        return key, None
    try:
        if key.startswith("trainer."):
            return key, yaml.safe_load(text)
        if key == "stage1.annotators":
            # Every scalar stays a string, so the annotator 010 does not become 8.
            return key, yaml.load(text if text.startswith("[") else f"[{text}]", yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"Cannot read the value of {key}: {text!r}. Check brackets and quotes.") from error
    return key, text


def _assign(merged: Any, key: str, value: Any) -> None:
    if key not in _DECLARED.keys() - {"trainer"} and not key.startswith("trainer."):
        known = [key for key in Settings().flat()]
        same_name = [option for option in known if option.endswith(f".{key}")]
        hint = f"Did you mean {' or '.join(same_name)}?" if same_name else suggest(key, known)
        raise InputError(f"Unknown setting {key}. {hint}")
    try:
        OmegaConf.update(merged, key, value, merge=False)
        OmegaConf.select(merged, key, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{key} cannot be {value!r}: {first_line(error)}.") from error


def _trial_folder(out: Path) -> Path:
    """Gives each trial of a W&B sweep its own folder, the same on every rank and after a requeue."""
    sweep, trial = os.environ.get("WANDB_SWEEP_ID"), os.environ.get("WANDB_RUN_ID")
    return out / sweep / trial if sweep and trial and out.name != trial else out
