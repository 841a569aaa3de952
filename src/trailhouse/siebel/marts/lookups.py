"""Lookup views, which present the user's dimension and label tables with fixed columns.

The rest of the star reads only these views, so it is unaffected when such a table is created, dropped or altered.
No lookup view can match a fact twice.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from trailhouse.config.star import Dimension, Label, Labels, Star
from trailhouse.core.errors import UsageError
from trailhouse.core.identifiers import quote_literal
from trailhouse.siebel.marts.user_table import TableNotFoundError, UserTable
from trailhouse.siebel.marts.view_catalog import ViewCatalog, ViewDefinition

_MEMBER_COLUMNS = {
    "member_key": "bigint",
    "buscomp": "text",
    "id": "text",
    "valid_from": "timestamp",
    "valid_to": "timestamp",
}
_LOGIN_COLUMNS = dict.fromkeys(["id", "label"], "text")
_VALUE_LABEL_COLUMNS = dict.fromkeys(["field", "id", "label"], "text")
_FIELD_LABEL_COLUMNS = dict.fromkeys(["buscomp", "tbl", "field", "label"], "text")


@dataclass
class LookupViews:
    """A job's lookup views. A view is empty if its table is missing (see `notes`) or unusable (see `errors`)."""

    views: list[ViewDefinition] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[UsageError] = field(default_factory=list)


def build_lookup_views(catalog: ViewCatalog, job: str, star: Star) -> LookupViews:
    result = LookupViews()

    def try_query(build_query: Callable[[], str], consequence: str, optional: bool = False) -> list[str]:
        """Return a list of the query, or an empty list after recording why it cannot be built."""
        try:
            return [build_query()]
        except TableNotFoundError as error:
            if not optional:
                result.notes.append(f"{error} is not in the warehouse yet, so {consequence}")
        except UsageError as error:
            if not optional:
                result.errors.append(error)
        return []

    def add_view(lookup: str, columns: dict[str, str], queries: list[str]) -> None:
        nulls = ", ".join(f"CAST(NULL AS {sql_type}) AS {name}" for name, sql_type in columns.items())
        view = ViewDefinition(
            schema=catalog.names.metadata_schema,
            name=f"{job}_{lookup}",
            description=f"A lookup view of {job}_fact.",
            query=" UNION ALL ".join(queries) or f"SELECT {nulls} WHERE false",
            late_binding_columns=", ".join(f"{name} {sql_type}" for name, sql_type in columns.items()),
        )
        result.views.append(view)

    for name, dimension in star.dimensions:
        if dimension:
            build_query = partial(_build_members_query, catalog, name, dimension)
            add_view(f"{name}_keys", _MEMBER_COLUMNS, try_query(build_query, f"{name}_key is 0"))

    labels = star.labels
    build_query = partial(_build_labels_query, catalog, "labels.users", labels.users)
    add_view("logins", _LOGIN_COLUMNS, try_query(build_query, "users have no logins", labels.users.optional))

    build_query = partial(_build_field_labels_query, catalog, labels)
    optional = labels.fields.optional and labels.buscomps.optional
    add_view("field_labels", _FIELD_LABEL_COLUMNS, try_query(build_query, "fields have no labels", optional))

    value_queries = []
    for field_name, label in labels.values.items():
        build_query = partial(_build_value_labels_query, catalog, field_name, label)
        value_queries += try_query(build_query, f"{field_name} shows ids", label.optional)
    add_view("value_labels", _VALUE_LABEL_COLUMNS, value_queries)
    return result


def _build_labels_query(catalog: ViewCatalog, setting: str, label: Label) -> str:
    table = UserTable(catalog, setting, label.table)
    return f"""
        SELECT {table.cast_column(label.key)} AS id, min(nullif({table.cast_column(label.label)}, '')) AS label
        FROM {table.sql} GROUP BY 1
    """


def _build_value_labels_query(catalog: ViewCatalog, field_name: str, label: Label) -> str:
    labels_query = _build_labels_query(catalog, f"labels.values.{field_name}", label)
    return f"SELECT CAST({quote_literal(field_name)} AS text) AS field, id, label FROM ({labels_query}) labels"


def _build_field_labels_query(catalog: ViewCatalog, labels: Labels) -> str:
    """Return each column's label by table. An unambiguous label also has a row for changes without TBL_NAME."""
    fields = UserTable(catalog, "labels.fields", labels.fields.table)
    buscomps = UserTable(catalog, "labels.buscomps", labels.buscomps.table)
    return f"""
        WITH labels AS (
            SELECT b.buscomp, f.tbl, f.field, min(f.label) AS label
            FROM (
                SELECT {fields.cast_column("AUDIT_BC_ID")} AS id, {fields.cast_column("TBL_NAME")} AS tbl,
                       {fields.cast_column("COL_NAME")} AS field,
                       nullif({fields.cast_column("FIELD_NAME")}, '') AS label
                FROM {fields.sql}
            ) f
            JOIN (
                SELECT {buscomps.cast_column("ROW_ID")} AS id, {buscomps.cast_column("BUSCOMP_NAME")} AS buscomp
                FROM {buscomps.sql}
            ) b ON b.id = f.id
            GROUP BY 1, 2, 3
        )
        SELECT buscomp, tbl, field, label FROM labels WHERE tbl <> ''
        UNION ALL
        SELECT buscomp, '', field, min(label) FROM labels GROUP BY buscomp, field HAVING min(label) = max(label)
    """


def _build_members_query(catalog: ViewCatalog, name: str, dimension: Dimension) -> str:
    """Return the members of a user dimension, each valid in [valid_from, valid_to). Overlapping rows fail the query."""
    table = UserTable(catalog, f"dimensions.{name}", dimension.table)
    if name == "date":
        natural_key = table.cast_to_date_key(dimension.natural_key)
    else:
        natural_key = table.cast_column(dimension.natural_key)
    if dimension.buscomp_column:
        buscomp = table.cast_column(dimension.buscomp_column)
    else:
        buscomp = quote_literal(dimension.buscomp or "")
    # Without a valid_to column, a row is valid until the next one starts.
    period_end = "valid_to" if dimension.valid_to else "coalesce(nullif(next_from, valid_from), valid_to)"
    fail = f"{catalog.names.qualify_metadata('fail')}({_build_overlap_message(name, dimension)})"
    return f"""
        WITH members AS (
            SELECT {table.cast_column(dimension.key, "bigint")} AS member_key,
                   CAST({buscomp} AS text) AS buscomp, {natural_key} AS id,
                   coalesce({table.cast_to_timestamp(dimension.valid_from)}, TIMESTAMP '-infinity') AS valid_from,
                   coalesce({table.cast_to_timestamp(dimension.valid_to)}, TIMESTAMP 'infinity') AS valid_to
            FROM {table.sql}
        ), periods AS (
            SELECT *, lead(member_key) OVER by_time AS next_key, lead(valid_from) OVER by_time AS next_from
            FROM members WHERE id IS NOT NULL AND valid_from <= valid_to
            WINDOW by_time AS (PARTITION BY buscomp, id ORDER BY valid_from, valid_to, member_key)
        )
        SELECT member_key, buscomp, id, valid_from,
               -- Some dimensions store an inclusive end: the last valid day or second.
               CASE WHEN next_from IN (valid_to + INTERVAL '1 day', valid_to + INTERVAL '1 second') THEN next_from
                    ELSE {period_end} END AS valid_to
        FROM periods
        WHERE CASE WHEN next_from < {period_end} THEN {fail} ELSE true END
    """


def _build_overlap_message(name: str, dimension: Dimension) -> str:
    advice = "Correct their dates" if dimension.valid_from else f"Set valid_from and valid_to in dimensions.{name}"
    return f"""concat(
        {quote_literal(f"Rows of {dimension.table} overlap: {dimension.key} ")}, member_key, ' and ', next_key,
        {quote_literal(f" both match {dimension.natural_key} ")}, id,
        {quote_literal(f" at the same time. {advice}, or remove one.")}
    )"""
