"""A package whose public names are imported when they are first used, so that a command loads only its own steps."""

import importlib
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any


def export_lazily(package: str, homes: Mapping[str, str]) -> None:
    """Give the package the names in `homes`, each from the module of its own that is named there."""

    class LazyPackage(ModuleType):
        def __getattr__(self, name: str) -> Any:
            if name not in homes:
                raise AttributeError(f"module {package!r} has no attribute {name!r}")
            return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

        def __setattr__(self, name: str, value: Any) -> None:
            if not (name in homes and isinstance(value, ModuleType)):  # Importing `flows.train` must not hide `train`.
                super().__setattr__(name, value)

        def __dir__(self) -> list[str]:
            return sorted({*super().__dir__(), *homes})

    sys.modules[package].__class__ = LazyPackage
