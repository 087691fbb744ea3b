"""Credentials from a Prefect Secret block, for workers that have none of their own."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any, cast

from prefect.blocks.system import Secret

from shardmill.errors import ConfigError


@contextlib.contextmanager
def credentials_from(block: str | None) -> Iterator[None]:
    """Put a Secret block's variables into the environment, for the run and its children."""
    if block is None:
        yield
        return
    try:
        value = cast(Secret[Any], Secret.load(block)).get()
        variables = {
            str(name): str(text) for name, text in (json.loads(value) if isinstance(value, str) else value).items()
        }
    except (ValueError, AttributeError):
        raise ConfigError(
            f"deploy.credentials_block: {block} is no Secret block with a JSON object of environment variables."
        ) from None
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, text in before.items():
            if text is None:
                del os.environ[name]
            else:
                os.environ[name] = text
