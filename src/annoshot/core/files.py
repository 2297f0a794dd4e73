"""Writing files whole or not at all."""

import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from annoshot.core.errors import AnnoshotError


class Transaction:
    """Files that replace their targets only when the context ends, and only if all of them are on disk.

    Args:
        journal: Lists them while they are renamed, so that `finish_transaction` can complete that after a kill.
    """

    def __init__(self, journal: Path | None = None) -> None:
        self._journal = journal
        self._token = secrets.token_hex(4)  # So two writers that share a target never mix their lines
        self._partials: dict[Path, Path] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None and self._journal and len(self._partials) > 1:
                folder = self._journal.parent.resolve()
                paths = [os.path.relpath(path.parent.resolve() / path.name, folder) for path in self._partials]
                write_text(self._journal, json.dumps({"token": self._token, "paths": paths}))
                finish_transaction(self._journal)
            elif kind is None:
                for path, partial in self._partials.items():
                    with _writing(path):
                        partial.replace(path)
        finally:
            for partial in () if self._journal and self._journal.exists() else self._partials.values():
                with suppress(OSError):
                    partial.unlink()

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        partial = self._partials[path] = _partial_of(path, self._token)
        with _writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())

    def write(self, path: Path, content: bytes) -> None:
        with self.open(path) as file:
            file.write(content)


def finish_transaction(journal: Path) -> None:
    """Renames whatever a journal lists and is still waiting. The caller must hold the lock that its writer held."""
    if journal.exists():
        listed = json.loads(journal.read_bytes())
        for path in map(journal.parent.joinpath, listed["paths"]):
            with _writing(path), suppress(FileNotFoundError):
                _partial_of(path, listed["token"]).replace(path)
        journal.unlink()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` once it is complete and on disk."""
    with Transaction() as transaction, transaction.open(path) as file:
        yield file


def write_text(path: Path, text: str) -> None:
    """Writes UTF-8 text atomically."""
    with atomic_write(path) as file:
        file.write(text.encode())


def remove_leftovers(folder: Path, patterns: Iterable[str]) -> None:
    """Deletes what a killed process had half written of these files. The caller must hold their lock."""
    for pattern in map(Path, patterns):
        for partial in folder.glob(str(pattern.with_name(f".{pattern.name}.*partial"))):
            partial.unlink(missing_ok=True)


def _partial_of(path: Path, token: str) -> Path:
    return path.with_name(f".{path.name}.{token}.partial")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        # torch.save reports a failed write as a RuntimeError on top of the OSError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise AnnoshotError(
            f"Cannot write {path}: {cause.strerror}. Everything saved earlier is intact. "
            "Make room or fix the permissions, then run the same command again."
        ) from error
