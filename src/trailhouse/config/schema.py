"""The project file as a JSON Schema, for editors.

The schema describes the YAML as an editor parses it: there, 2024 is a number and yes may be a string, whereas
Trailhouse parses each scalar by the type of its setting. Any value may also be a variable reference.
"""

from collections.abc import Mapping
from typing import Any, override

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from trailhouse.config import Config, Job, Settings
from trailhouse.config.jobs import JOB_NAME_PATTERN
from trailhouse.config.values import DURATION_PATTERN

_VARIABLE_REFERENCE = {"type": "string", "pattern": r"\$\{\w+(:-.*)?\}"}


class _YamlSchemaGenerator(GenerateJsonSchema):
    @override
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    @override
    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return {"anyOf": [super().int_schema(schema), _VARIABLE_REFERENCE]}

    @override
    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"anyOf": [super().bool_schema(schema), {"enum": ["yes", "no"]}, _VARIABLE_REFERENCE]}

    @override
    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return {"anyOf": [super().literal_schema(schema), _VARIABLE_REFERENCE]}

    @override
    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        return {"anyOf": [{"type": "string", "pattern": f"^({DURATION_PATTERN})$"}, {"const": 0}, _VARIABLE_REFERENCE]}

    @override
    def list_schema(self, schema: core_schema.ListSchema) -> JsonSchemaValue:
        return {"anyOf": [super().list_schema(schema), {"type": ["string", "number"]}]}

    @override
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        # A key with no value counts as omitted.
        return {"anyOf": [self.generate_inner(schema["schema"]), {"type": "null"}]}

    @override
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    @override
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        model = super().model_schema(schema)
        model.pop("description", None)  # Docstrings are not written for users.
        accepts_table_name = model.get("required") == ["table"]
        return {"anyOf": [model, {"type": "string"}]} if accepts_table_name else model


def build_json_schema(job_models: Mapping[str, type[Job]]) -> dict[str, Any]:
    """Return the schema of a project file. `job_models` maps each job kind to its config model."""
    models: list[type[Settings]] = [Config, *job_models.values()]
    references, schema = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_YamlSchemaGenerator
    )
    definitions = schema["$defs"]
    del definitions["Job"]
    project = definitions.pop("Config")
    project["properties"]["jobs"] = {
        "type": ["object", "null"],
        "propertyNames": {"pattern": f"^{JOB_NAME_PATTERN}$"},
        "additionalProperties": {
            "type": "object",
            "required": ["kind"],
            "properties": {"kind": {"enum": list(job_models)}},
            "allOf": [
                {
                    "if": {"required": ["kind"], "properties": {"kind": {"const": kind}}},
                    "then": references[model, "validation"],
                }
                for kind, model in job_models.items()
            ],
        },
    }
    return {
        "$schema": _YamlSchemaGenerator.schema_dialect,
        **project,
        "title": "Trailhouse project",
        "$defs": definitions,
    }
