"""Finding a corpus's files, on disk or by download."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pooch

from annoshot.core.errors import InputError, listing
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.layout import Question

_SEARCH_DEPTH = 3


@dataclass(frozen=True)
class Release:
    """A folder of a GitHub repository at a pinned commit, with each file's SHA-256 where it is known."""

    name: str
    repository: str
    commit: str
    folder: str
    checksums: dict[str, str | None]

    def fetch(self, mirror: str) -> Path:
        """Downloads the files that the cache lacks and returns their folder."""
        url = f"{mirror.rstrip('/')}/{self.repository}/{self.commit}/{self.folder}/"
        cache = pooch.create(pooch.os_cache("annoshot"), url, env="ANNOSHOT_CACHE", registry=self.checksums)
        cache.path = folder = Path(cache.abspath, self.commit, self.folder)
        pooch.get_logger().setLevel("WARNING")
        try:
            for name in self.checksums:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(cache.fetch, self.checksums))
        except (OSError, ValueError) as error:
            reason = "a checksum does not match" if type(error) is ValueError else type(error).__name__
            missing = [name for name in self.checksums if not (folder / name).exists()] or self.checksums
            raise InputError(
                f"Cannot download {self.name} ({reason}). Fetch {listing(missing, most=100)} from {url} "
                f"and put them in {folder}, or set data.path to a folder that holds them."
            ) from error
        return folder


def find_folders(path: str | Path, pattern: str) -> list[Path]:
    """Returns the matches of a glob pattern that lie closest below `path`, the value of `data.path`."""
    root = Path(path).expanduser()
    if not root.exists():
        raise InputError(f"data.path {root} does not exist. Leave it unset to download the corpus.")
    if not root.is_dir():
        raise InputError(f"data.path {root} is a file. Give the folder that holds the whole corpus.")
    for depth in range(_SEARCH_DEPTH + 1):
        if matches := sorted(root.glob("*/" * depth + pattern)):
            return matches
    return []


def yes_or_no_corpus(tables: Mapping[str, pd.DataFrame], released_names: Collection[str]) -> Annotations:
    """Returns the corpus of one or more tasks, given each one's rows for `Annotations.from_frame`."""
    asked = [Question(task, (f"not {task}", task)) for task in tables]
    rows = pd.concat([table.assign(question=number) for number, table in enumerate(tables.values())], ignore_index=True)
    several = asked if len(asked) > 1 else ()
    read = Annotations.from_frame(rows, asked[0].classes, released_names=released_names, questions=several)
    return read if several else replace(read, question=asked[0].name)
