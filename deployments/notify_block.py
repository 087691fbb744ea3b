"""Find the block that `deploy.notify` names: a notification block, or a Secret that holds Apprise URLs."""

import logging
from typing import cast
from uuid import UUID

from apprise import Apprise
from prefect.blocks.notifications import SlackWebhook
from prefect.client.orchestration import get_client
from pydantic import SecretStr

from shardmill.errors import ConfigError


def notification_block(reference: str) -> UUID:
    """The block to send through, from `NAME` or `TYPE/NAME`."""
    kind, _, name = reference.rpartition("/")
    wanted = {"block_documents": {"name": {"any_": [name]}}, "include_secrets": True}
    with get_client(sync_client=True) as client:
        named = client.request("POST", "/block_documents/filter", json=wanted).json()
    found = {
        slug: block
        for block in named
        if kind in ("", slug := block["block_type"]["slug"])
        and (slug == "secret" or "notify" in block["block_schema"]["capabilities"])
    }
    if not found:
        raise ConfigError(
            f"deploy.notify: the Prefect server has no notification block or Secret block {reference}. "
            "Make one under Blocks in the dashboard (`shardmill ui`)."
        )
    if len(found) > 1:
        choices = " or ".join(f"{slug}/{name}" for slug in sorted(found))
        raise ConfigError(f"deploy.notify: several blocks are named {name}. Write {choices}.")
    ((slug, block),) = found.items()
    return _for_apprise(name, block["data"]["value"]) if slug == "secret" else UUID(block["id"])


def _for_apprise(name: str, secret: object) -> UUID:
    """Copy a Secret's URLs, which an automation cannot read, into a Slack block. That takes any Apprise URLs."""
    urls = " ".join(map(str, secret)) if isinstance(secret, list) else str(secret)
    logging.getLogger("apprise").disabled = True  # It logs a URL that it cannot read.
    if not Apprise().add(urls):
        raise ConfigError(
            f"deploy.notify: the Secret block {name} must hold Apprise URLs, such as slack://A/B/C or "
            "jsons://example.com/hook, and Apprise cannot use what it holds."
        )
    return cast(UUID, SlackWebhook(url=SecretStr(urls)).save(f"shardmill-copy-of-{name}", overwrite=True))
