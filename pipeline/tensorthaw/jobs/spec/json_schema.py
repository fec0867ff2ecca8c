"""A JSON Schema of the job file, for editors. It derives from the models that check a job."""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from tensorthaw.jobs.alerts import Alerts
from tensorthaw.jobs.spec.checks import Checks
from tensorthaw.jobs.spec.job import Budget, Outline
from tensorthaw.jobs.steps import INPUTS, STEPS

_REFERENCE = {"type": "string", "pattern": r"\$\{"}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def json_schema() -> dict[str, Any]:
    models: list[Any] = [Outline, Budget, Checks, Alerts, *INPUTS.values(), *STEPS.values()]
    _, schema = models_json_schema([(model, "validation") for model in models])
    kinds = schema["$defs"]
    outline = kinds.pop(Outline.__name__)
    for kind in (outline, *kinds.values()):
        kind["properties"] = {name: _setting(it) for name, it in kind["properties"].items()}
    for use, step in STEPS.items():
        kinds[step.__name__]["properties"]["use"] = {"const": use}
        kinds[step.__name__].setdefault("required", []).append("use")
    sections = outline["properties"]
    for name, choices in (("inputs", INPUTS), ("steps", STEPS)):
        each = {"anyOf": [_link(model) for model in choices.values()]}
        sections[name] = {"type": "object", "additionalProperties": each}
    sections |= {"budget": _link(Budget), "checks": _link(Checks), "alerts": _link(Alerts)}
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        **outline,
        "title": "A tensorthaw job",
        "$defs": kinds,
    }


def _link(model: type) -> dict[str, str]:
    return {"$ref": f"#/$defs/{model.__name__}"}


def _setting(schema: dict[str, Any]) -> dict[str, Any]:
    notes = {key: schema[key] for key in ("description", "default") if key in schema}
    rest = {key: value for key, value in schema.items() if key not in (*notes, "title")}
    return notes | {"anyOf": [_lenient(rest), _REFERENCE]}


def _lenient(schema: dict[str, Any]) -> dict[str, Any]:
    """With what a job file may have besides: one value for a list, a number for text, a reference within."""
    schema = {_BOUNDS.get(key, key): value for key, value in schema.items()}
    if "anyOf" in schema:
        return schema | {"anyOf": list(map(_lenient, schema["anyOf"]))}
    if "$ref" in schema:  # a condition, for which its values may stand
        return {"anyOf": [schema, {"not": {"type": "object"}}]}
    if isinstance(schema.get("items"), dict):
        item = {"anyOf": [_lenient(schema["items"]), _REFERENCE]}
        return {"anyOf": [schema | {"items": item}, item]}
    if isinstance(schema.get("additionalProperties"), dict):
        return schema | {"additionalProperties": _setting(schema["additionalProperties"])}
    return schema | {"type": ["string", "number"]} if schema.get("type") == "string" else schema
