"""The settings of a `siebel` job's star schema: the user's dimension tables and label tables."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from trailhouse.config.values import Settings
from trailhouse.core.errors import suggest_choice

Name = Annotated[str, Field(min_length=1)]


class _Section(Settings):
    """Settings nested in a job. The suggestion for an unknown key comes from the section's keys, not the job's."""

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, value: object) -> object:
        if isinstance(value, str) and "table" in cls.model_fields:
            return {"table": value}
        if isinstance(value, cls):
            return value
        if not isinstance(value, dict):
            raise ValueError(f"expected lines of the form key: value, with keys among {', '.join(cls.model_fields)}")
        unknown_keys = [key for key in value if key not in cls.model_fields]
        if unknown_keys:
            key = unknown_keys[0]
            error = ValueError(f"unknown key. {suggest_choice(key, cls.model_fields)}")
            raise ValidationError.from_exception_data(
                cls.__name__, [{"type": "value_error", "loc": (key,), "input": key, "ctx": {"error": error}}]
            )
        return value


class Dimension(_Section):
    """A user's dimension table. `buscomp` or `buscomp_column` restricts its rows to a business component."""

    table: Name
    key: Name = "ROW_WID"
    natural_key: Name = "INTEGRATION_ID"
    valid_from: Name | None = None
    valid_to: Name | None = None
    buscomp: Name | None = None
    buscomp_column: Name | None = None

    @model_validator(mode="after")
    def _validate_column_settings(self) -> Self:
        if self.valid_to and not self.valid_from:
            raise ValueError("give valid_from as well as valid_to")
        if self.buscomp and self.buscomp_column:
            raise ValueError("give either buscomp or buscomp_column")
        return self


class Dimensions(_Section):
    """The user's dimension tables. Trailhouse generates the omitted ones."""

    date: Dimension | None = None
    user: Dimension | None = None
    record: Dimension | None = None
    field: Dimension | None = None


class LabelTable(_Section):
    """A table of labels. If it is `optional`, it is skipped without a note when it or a column is missing."""

    table: Name
    optional: bool = False


class Label(LabelTable):
    key: Name = "ROW_ID"
    label: Name = "NAME"


class Login(Label):
    label: Name = "LOGIN"


# The defaults use model_construct, because validation would build these models at import time.
_DEFAULT_VALUE_LABELS = {"CURR_STG_ID": Label.model_construct(table="S_STG", optional=True)}


def _merge_default_labels(values: dict[str, Label]) -> dict[str, Label]:
    return _DEFAULT_VALUE_LABELS | {field.upper(): label for field, label in values.items()}


class Labels(_Section):
    """The label tables. `values` maps a field whose values are ids to the table of their labels."""

    fields: LabelTable = LabelTable.model_construct(table="S_AUDIT_FIELD", optional=True)
    buscomps: LabelTable = LabelTable.model_construct(table="S_AUDIT_BUSCOMP", optional=True)
    users: Login = Login.model_construct(table="S_USER", optional=True)
    values: Annotated[dict[str, Label], AfterValidator(_merge_default_labels)] = _DEFAULT_VALUE_LABELS


class Star(Settings):
    dimensions: Dimensions = Field(default_factory=Dimensions)
    labels: Labels = Field(default_factory=Labels)

    def get_lookup_tables(self) -> set[str]:
        """Return the lower-case names of all dimension and label tables."""
        labels = self.labels
        label_tables = [labels.fields, labels.buscomps, labels.users, *labels.values.values()]
        dimensions = [dimension for _, dimension in self.dimensions if dimension]
        return {lookup.table.lower() for lookup in [*label_tables, *dimensions]}
