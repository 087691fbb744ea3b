"""A warning, as the terminal, the reports, the dashboard and the JSON all give it."""

from shardmill.schema.stored import Stored


class Notice(Stored):
    """Something that looks wrong but stops nothing. Programs go by its `code`; its `message` names the remedy."""

    code: str
    message: str
