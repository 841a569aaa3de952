"""The views `T_fact` and `T_latest`, in which each row is a row of the trail."""

from trailhouse.config.star import Dimension, Dimensions
from trailhouse.core.identifiers import quote_identifiers
from trailhouse.core.table_names import TableNames
from trailhouse.siebel.marts import events
from trailhouse.siebel.marts.dimensions import NATURAL_KEYS, build_dimension_key
from trailhouse.siebel.marts.lookup_joins import LABEL_COLUMNS_SQL, LookupJoins
from trailhouse.siebel.marts.sql_casts import build_date_key, build_number_cast, build_timestamp_cast
from trailhouse.siebel.marts.view_catalog import ViewCatalog, ViewDefinition
from trailhouse.warehouse.table import JobTable


def build_fact_view(catalog: ViewCatalog, table: JobTable, dimensions: Dimensions) -> ViewDefinition:
    joins = LookupJoins(catalog.names, table.name)
    key_columns = []
    member_joins = []
    for name, user_dimension in dimensions:
        if user_dimension:
            key = f"{name}_keys.member_key"
            member_joins.append(_build_member_join(joins, name, user_dimension))
        else:
            key = build_dimension_key(catalog.dialect, name)
        key_columns.append(f"coalesce({key}, CAST(0 AS bigint)) AS {name}_key")
    query = f"""
        SELECT {", ".join(key_columns)},
               audit_row_id, field_position, buscomp_name, record_id, tbl_name, operation_cd, operation_dt,
               user_id, field_name, field_kind, old_value, new_value, {LABEL_COLUMNS_SQL},
               {build_number_cast("old_value")} AS old_number, {build_number_cast("new_value")} AS new_number,
               {build_timestamp_cast("old_value")} AS old_time, {build_timestamp_cast("new_value")} AS new_time,
               audit_sid
        FROM (
            SELECT audit_row_id, field_position, buscomp_name, record_id, tbl_name, operation_cd, operation_dt, user_id,
                   field_name, field_kind, old_value, new_value, audit_sid
            FROM {table.current}
        ) t
        {joins.build_fact_label_joins()}
        {"".join(member_joins)}
    """
    description = f"One row per field change of {table.name}, with the keys of its dimensions."
    return ViewDefinition(catalog.names.schema, f"{table.name}_fact", description, query)


def _build_member_join(joins: LookupJoins, name: str, dimension: Dimension) -> str:
    """Join the member of the user dimension `name` that was valid at the time of the change."""
    alias = f"{name}_keys"
    natural_key = NATURAL_KEYS[name][-1]
    if name == "date":
        natural_key = f"CAST({build_date_key(natural_key)} AS text)"
    change_time = "coalesce(operation_dt, TIMESTAMP '-infinity')"
    conditions = [
        f"{alias}.id = {natural_key}",
        f"{alias}.valid_from <= {change_time}",
        f"{alias}.valid_to > {change_time}",
    ]
    if dimension.buscomp or dimension.buscomp_column:
        conditions.append(f"{alias}.buscomp = buscomp_name")
    return f" LEFT JOIN {joins.qualify_view(alias)} {alias} ON {' AND '.join(conditions)}"


def build_latest_view(names: TableNames, table: JobTable, columns: list[str]) -> ViewDefinition:
    query = f"""
        SELECT {quote_identifiers(columns)}
        FROM (
            SELECT *, row_number() OVER (
                PARTITION BY buscomp_name, record_id, field_name, _field_table
                ORDER BY {events.build_event_order(table, "DESC")}
            ) AS _recency_rank
            FROM {events.build_field_table_source(table.current, "field_name IS NOT NULL")}
        ) ranked
        WHERE _recency_rank = 1
    """
    description = f"The newest change of each field of each record of {table.name}."
    return ViewDefinition(names.schema, f"{table.name}_latest", description, query)
