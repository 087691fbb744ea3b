"""A flow's parameters, as the dashboard's form shows them: what `--epochs`, `--model` and `--set` are to a command.

A field for every setting would make a form many screens long, which sends each default as if it had been chosen.
So the config is one field of JSON, which the server still checks.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, GetJsonSchemaHandler, WithJsonSchema
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema

from shardmill.config.load import assigned, changed
from shardmill.schema.settings import Config


class _AsJson:
    """A mark for a parameter that is typed as JSON.

    The form draws an object without properties as a JSON editor, and does not look into `then`.
    """

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"type": "object", "if": {}, "then": handler(schema)}


_ABOUT_CONFIG = "The deployment's settings. The fields above go before them. A key added here stays as theirs do."
_CONFIG = Annotated[Config, _AsJson(), Field(description=_ABOUT_CONFIG)]
_Fields = dict[str, tuple[Any, object, str]]
"""By name: the type, the value that changes nothing, and the description."""
_STAYS = "If this run's model goes into use, it stays for later retrains, unless the config sets it."
# The form has a tab for each choice. It opens on that of the type null if there is one, and else on the first.
_OPTIONAL_NUMBER = Annotated[
    int | None, WithJsonSchema({"anyOf": [{"type": "integer"}, {"enum": [None], "title": "unset"}]})
]
_TRAINING: _Fields = {
    "epochs": (_OPTIONAL_NUMBER, None, f"Passes over the train split. {_STAYS}"),
    "model": (str, "", f"softmax, cnn, blend, table, text, audio, a backbone, or your own module:function. {_STAYS}"),
}
_CHANGES = (
    "Other changes, each such as train.learning_rate=0.01. Some stay for later runs, unless the config sets them: "
    "those to source, split, image, audio, shards, the handling of copies and corrections stay with the dataset, "
    "and those to train and retrain stay if this run's model goes into use."
)
_SETTINGS: _Fields = {"settings": (list[str], [], _CHANGES)}


class RunForm:
    """The parameters of one flow: its own, and above them those that change its config."""

    def __init__(self, function: Callable[..., Any], trains: bool) -> None:
        self._fields = (_TRAINING if trains else {}) | _SETTINGS
        own = inspect.signature(function)
        config, *others = own.parameters.values()
        added = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=Field(unset, description=words, json_schema_extra={"position": at - len(self._fields)}),
                annotation=kind,
            )
            for at, (name, (kind, unset, words)) in enumerate(self._fields.items())
        ]
        self._signature = own.replace(parameters=[config.replace(annotation=_CONFIG), *others, *added])

    def declare(self, function: Callable[..., Any]) -> None:
        """Give a function these parameters, where Prefect looks for them."""
        function.__signature__ = self._signature  # type: ignore[attr-defined]
        function.__annotations__ = {name: one.annotation for name, one in self._signature.parameters.items()}

    def applied(self, config: Config, options: dict[str, Any]) -> tuple[Config, dict[str, Any]]:
        """The config as the fields change it, and the flow's own options."""
        sent = {name: options[name] for name in self._fields if not isinstance(options.get(name), FieldInfo | None)}
        given = {name: value for name, value in sent.items() if value != self._fields[name][1]}
        updates = assigned(given.pop("settings", ())) | {f"train.{name}": value for name, value in given.items()}
        own = {name: value for name, value in options.items() if name not in self._fields}
        return changed(config, updates) if updates else config, own
