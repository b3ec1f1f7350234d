"""The scenario format as a JSON Schema, for editors."""

import json
from pkgutil import resolve_name
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from marl.learners import METHODS, method_class
from marl.scenario.kinds import KINDS
from marl.scenario.loader import HINTS, PLANT_LISTS, TABLES, VERSION


class _ForToml(GenerateJsonSchema):
    """TOML has no null: an optional key is simply left out."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        found = super().default_schema(schema)
        return {key: value for key, value in found.items() if value is not None}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> str:
    """The schema's text, covering every built-in kind of plant and method."""
    kinds = {name: resolve_name(reference) for name, reference in sorted(KINDS.items())}
    methods = {name: method_class(name) for name in sorted(METHODS)}
    models = [*kinds.values(), *methods.values(), *TABLES.values()]
    found, shared = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_ForToml
    )
    references = {model: reference for (model, _), reference in found.items()}
    definitions = shared["$defs"]
    tables = {m: definitions[ref["$ref"].rpartition("/")[2]] for m, ref in references.items()}
    for model in methods.values():
        keys = tables[model]["properties"]
        keys |= {key: {} for key in ("method", *HINTS) if key not in keys}
    schema = {
        "$schema": _ForToml.schema_dialect,
        "title": "marl-lqr scenario",
        "type": "object",
        "required": ["plant"],
        "additionalProperties": False,
        "properties": {
            "version": {"const": VERSION},
            "plant": {"required": ["kind"], "properties": {"kind": {"enum": list(kinds)}}},
            **{key: {"type": ["array", "object"]} for key in PLANT_LISTS},
            "learner": {
                "properties": {"method": {"anyOf": [{"enum": list(methods)}, {"pattern": ":"}]}},
                "anyOf": [{"required": ["method"]}, *(references[m] for m in methods.values())],
                "allOf": [
                    {"if": _has("method", name), "then": references[model]}
                    for name, model in methods.items()
                ],
            },
            **{key: references[model] for key, model in TABLES.items()},
        },
        "allOf": [_kind_rule(name, tables[m], references[m]) for name, m in kinds.items()],
        "$defs": definitions,
    }
    return json.dumps(schema, indent=1) + "\n"


def _has(key: str, value: str) -> dict[str, Any]:
    return {"required": [key], "properties": {key: {"const": value}}}


def _kind_rule(name: str, table: dict[str, Any], reference: JsonSchemaValue) -> dict[str, Any]:
    """What follows from a plant's kind. Its lists of tables move from `table` to the top level."""
    required = table.get("required", [])
    lists = {key: table["properties"].pop(key, False) for key in PLANT_LISTS}
    table["properties"]["kind"] = {"const": name}
    table["required"] = [key for key in required if key not in lists]
    return {
        "if": {"properties": {"plant": _has("kind", name)}},
        "then": {
            "required": [key for key in required if key in lists],
            "properties": {"plant": reference, **lists},
        },
    }
