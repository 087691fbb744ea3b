"""Import the source class or model function that a setting names as `module:name`."""

import importlib
import sys
from typing import Any

from shardmill.errors import ConfigError


def load_user_code(reference: str, code_dir: str | None, setting: str) -> Any:
    """The object that `reference` names. `code_dir` is searched first, and the error names `setting`."""
    module_name, _, name = reference.partition(":")
    if code_dir and code_dir not in sys.path:
        sys.path.insert(0, code_dir)
    try:
        return getattr(importlib.import_module(module_name), name)
    except Exception as error:
        raise ConfigError(
            f"{setting}: cannot load {reference} ({type(error).__name__}: {error}). "
            f"The module must be installed, or lie in {code_dir} (the setting code_dir)."
        ) from error
