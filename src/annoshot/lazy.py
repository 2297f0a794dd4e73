"""Names that a package exports without importing torch until they are used."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(package: str, **names_by_module: list[str]) -> Callable[[str], Any]:
    """Returns the package's `__getattr__`."""

    def find(name: str) -> Any:
        for module, names in names_by_module.items():
            if name in names:
                return getattr(import_module(f"{package}.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
