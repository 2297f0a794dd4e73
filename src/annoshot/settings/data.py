"""The `data.*` settings."""

from dataclasses import dataclass

from annoshot.settings.schema import setting


@dataclass
class DataSettings:
    corpus: str = setting("demo", "Which corpus to read", choices=("demo", "brexit", "mfsc"))
    path: str | None = setting(None, "The corpus's folder or one above it; unset downloads it")
    task: str | None = setting(
        None, "Brexit: hate (unset), offensive or aggressive. MFSC: a label's folder, Moral if unset"
    )
    mirror: str = setting("https://raw.githubusercontent.com", "Where downloads come from")
