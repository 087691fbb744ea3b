"""The OpenAPI document of one model, with its own columns and an example, and the page that shows it."""

import json
from pathlib import Path
from typing import Any

from shardmill import __version__
from shardmill.api import limits
from shardmill.inference.loaded import LoadedRun
from shardmill.modalities.registry import modality_of
from shardmill.schema.features import Feature
from shardmill.schema.reading import Column

Schema = dict[str, Any]

_TYPES = {"string": "string", "bytes": "string", "timestamp": "string", "bool": "boolean"}
_EXAMPLES = {"string": "A short text.", "bytes": "", "timestamp": "2024-01-31T18:30:00", "bool": True}
_LISTED = 12
_TEXT: Schema = {"type": "string"}
_FLAGS = {
    "probabilities": ({"type": "boolean"}, "Give the probability of every class, and not of the 20 likeliest."),
    "explain": ({"type": "boolean"}, f"Add the reasons for each answer, of at most {limits.EXPLAINED_ITEMS} items."),
    "threshold": (
        {"type": "number", "minimum": 0, "maximum": 1},
        "The probability from which a box, a tag or one of two classes is given.",
    ),
}
_REFUSALS = {
    "400": f"The body is not JSON or multipart data, or takes over {limits.BODY_SECONDS} s to arrive.",
    "401": "The token is missing or wrong.",
    "413": f"The body has more than {limits.BODY_BYTES >> 20} MB, or more than {limits.ITEMS:,} items.",
    "422": "Nothing in the request can be predicted.",
    "503": "Too many requests wait. Try again.",
}


def openapi_of(loaded: LoadedRun) -> Schema:
    """The OpenAPI document. No example is a record: a number is its column's mean, and a category the commonest."""
    files = _object(
        {"files": _list({"type": "string", "contentMediaType": "application/octet-stream"}) | {"minItems": 1}}, "files"
    )
    bodies: Schema = {"multipart/form-data": {"schema": files}}
    if not loaded.card.inputs.files:
        cells = {column.name: _cell(column.feature, loaded) for column in _columns_of(loaded)}
        rows = _list(_object(cells, *cells)) | {"minItems": 1, "maxItems": limits.ITEMS}
        example = {"rows": [{name: cell["examples"][0] for name, cell in cells.items()}]}
        bodies = {"application/json": {"schema": _object({"rows": rows}, "rows"), "example": example}} | bodies
    rejected = _list(_object({"source": _TEXT, "reason": _TEXT}, "source", "reason"))
    notice = _object({"code": _TEXT, "message": _TEXT}, "code", "message")
    answer = {
        "run": _TEXT,
        "classes": _list(_TEXT),
        "predictions": _list(_object({"source": _TEXT}, "source")),
        "rejected": rejected,
        "warnings": _list(notice),
        "count": {"type": "integer"},
    }
    refusal = _object({"error": notice, "rejected": rejected}, "error")
    predict = {
        "summary": "Label rows or files",
        "parameters": [
            {"name": name, "in": "query", "schema": schema, "description": text}
            for name, (schema, text) in _FLAGS.items()
        ],
        "requestBody": {"required": True, "content": bodies},
        "responses": {"200": _response("What `shardmill predict --json` prints.", _object(answer, *answer))}
        | {status: _response(text, refusal) for status, text in _REFUSALS.items()},
    }
    health = {"200": _response("The run whose model answers.", _object({"run": _TEXT}, "run"))}
    metrics = {"200": _response("Prometheus's text format.", _TEXT, "text/plain")}
    description = f"{loaded.run}: {loaded.card.model}, for {loaded.target.task} of {loaded.card.inputs.subject}."
    return {
        "openapi": "3.1.0",
        "info": {"title": loaded.dataset.name, "version": __version__, "description": description},
        "paths": {
            "/predict": {"post": predict},
            "/health": {"get": {"summary": "Say which model answers", "responses": health, "security": []}},
            "/metrics": {"get": {"summary": "Give counts and times", "responses": metrics}},
        },
        "security": [{"token": []}, {}],
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def page_of(openapi: Schema) -> str:
    """The document for a person, with a form to try it in. It loads nothing from anywhere."""
    from jinja2 import Template

    predict = openapi["paths"]["/predict"]["post"]
    rows = predict["requestBody"]["content"].get("application/json")
    return Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True).render(
        openapi=openapi,
        predict=predict,
        columns=rows["schema"]["properties"]["rows"]["items"]["properties"] if rows else {},
        example=json.dumps(rows["example"], indent=2, ensure_ascii=False) if rows else None,
    )


def _columns_of(loaded: LoadedRun) -> list[Column]:
    """The columns that a row must have. A transform is given the source's own."""
    card = loaded.card
    if transform := card.reading.transform:
        return [column for column in transform.columns if column.name != card.reading.label]
    texts = card.layout.body[:1] if modality_of(card.layout).free_text else ()
    features = {feature.name: feature for feature in texts} | loaded.needs.columns
    return [Column(name=name, feature=feature) for name, feature in features.items()]


def _cell(feature: Feature, loaded: LoadedRun) -> Schema:
    learnt = next((one for one in loaded.card.profile.inputs if one.name == feature.name), None)
    kind, example, remark = _TYPES.get(feature.type, "number"), _EXAMPLES.get(feature.type, 0), ""
    if feature.type == "timestamp":
        remark = "A date in ISO form, in UTC unless it names a zone."
    elif learnt and learnt.role == "category":
        known = [value for value in learnt.vocabulary if value]
        example, more = known[0] if known else None, " and others" * (len(known) > _LISTED)
        remark = f"It has learnt {', '.join(known[:_LISTED])}{more}."
    elif learnt and kind == "number":
        example = round(learnt.mean[0]) if feature.type == "int64" else float(f"{learnt.mean[0]:.4g}")
        remark = f"It has learnt numbers around {example}, with a deviation of {learnt.deviation[0]:.4g}."
    if feature.repeated:
        width = (learnt.width if learnt else None) or 1
        return _list({"type": kind}) | {"examples": [[example] * width], "description": f"A list of {width}."}
    return {"type": [*dict.fromkeys([kind, "string", "null"])], "examples": [example], "description": remark}


def _object(properties: dict[str, Schema], *required: str) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _response(description: str, schema: Schema, media: str = "application/json") -> Schema:
    return {"description": description, "content": {media: {"schema": schema}}}
