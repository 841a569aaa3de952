"""The generated dimensions, which all trails of a warehouse share. Key 0 is for facts without a member."""

from collections.abc import Sequence

from trailhouse.core.table_names import TableNames
from trailhouse.engines.base.mart_dialect import MartDialect
from trailhouse.siebel.marts.lookup_joins import LookupJoins
from trailhouse.siebel.marts.sql_casts import build_date_key
from trailhouse.siebel.marts.view_catalog import ViewCatalog, ViewDefinition

# The trail columns that identify a member of each dimension. A row in which the last one is NULL has no member.
NATURAL_KEYS = {
    "date": ["operation_dt"],
    "user": ["user_id"],
    "record": ["buscomp_name", "record_id"],
    "field": ["buscomp_name", "tbl_name", "field_name"],
}
_LABEL_COLUMNS = {"user": "login", "record": "record_label", "field": "field_label"}


def build_dimension_key(dialect: MartDialect, dimension: str) -> str:
    """Return an expression for a trail row's member key, or NULL. A key is the same in every job and warehouse."""
    columns = NATURAL_KEYS[dimension]
    if dimension == "date":
        return build_date_key(columns[0])
    encoded_key = " || ".join(f"coalesce(length({name}) || '*' || {name}, '-')" for name in columns)
    key_hash = dialect.build_low_63_bits(f"substr(md5({encoded_key}), 1, 16)")
    return f"CASE WHEN {columns[-1]} IS NOT NULL THEN {key_hash} END"


def build_dimension_view(catalog: ViewCatalog, dimension: str, jobs: Sequence[str]) -> ViewDefinition:
    if dimension == "date":
        query = _build_calendar_query(catalog.names, jobs)
    else:
        query = _build_members_query(catalog, dimension, jobs)
    description = f"One row per {dimension} of the Siebel trails."
    return ViewDefinition(catalog.names.schema, f"dim_{dimension}", description, query)


def _build_members_query(catalog: ViewCatalog, dimension: str, jobs: Sequence[str]) -> str:
    key_columns = NATURAL_KEYS[dimension]
    key_list = ", ".join(key_columns)
    job_members = " UNION ALL ".join(_build_job_members_query(catalog.names, dimension, job) for job in jobs)
    return f"""
        WITH members AS (
            SELECT {build_dimension_key(catalog.dialect, dimension)} AS member_key, {key_list},
                   coalesce(min(label), {key_columns[-1]}) AS label
            FROM ({job_members}) job_members
            GROUP BY {key_list}
            UNION ALL
            SELECT 0, {", ".join("NULL" for _ in key_columns)}, 'Unspecified'
        )
        SELECT member_key AS {dimension}_key, {key_list}, label AS {_LABEL_COLUMNS[dimension]}
        FROM (SELECT *, count(*) OVER (PARTITION BY member_key) AS key_count FROM members) counted
        WHERE CASE WHEN key_count = 1 THEN true ELSE {catalog.names.qualify_metadata("fail")}(concat(
            'The {dimension} ', {key_columns[-1]}, ' has the same hash as another, ', member_key,
            '. Set dimensions.{dimension} to a dimension table of your own.'
        )) END
    """


def _build_job_members_query(names: TableNames, dimension: str, job: str) -> str:
    """Return a query for the natural key and `label` of each member that occurs in the table of `job`."""
    key_columns = NATURAL_KEYS[dimension]
    members = f"""(
        SELECT DISTINCT {", ".join(key_columns)} FROM {names.qualify_public(job)} WHERE {key_columns[-1]} IS NOT NULL
    ) m"""
    joins = LookupJoins(names, job)
    if dimension == "user":
        return f"SELECT m.*, logins.label FROM {members} {joins.build_login_join('logins', 'm.user_id')}"
    if dimension == "field":
        return f"SELECT m.*, field_labels.label FROM {members} {joins.build_field_label_join('m')}"
    return f"SELECT m.*, CAST(NULL AS text) AS label FROM {members}"


def _build_calendar_query(names: TableNames, jobs: Sequence[str]) -> str:
    """Return a query for every day of the years that `jobs` cover. BI tools require complete, contiguous years."""
    job_ranges = " UNION ALL ".join(
        f"SELECT min(operation_dt) AS earliest, max(operation_dt) AS latest FROM {names.qualify_public(job)}"
        for job in jobs
    )
    return f"""
        WITH date_range AS (
            SELECT CAST(date_trunc('year', min(earliest)) AS timestamp) AS first_day,
                   date_trunc('year', max(latest)) + INTERVAL '1 year' - INTERVAL '1 day' AS last_day
            FROM ({job_ranges}) job_ranges
        ), calendar AS (
            SELECT d FROM date_range, generate_series(first_day, last_day, INTERVAL '1 day') series (d)
            UNION ALL
            SELECT NULL
        )
        SELECT coalesce({build_date_key("d")}, 0) AS date_key,
               CAST(d AS date) AS "date",
               CAST(extract(year FROM d) AS int) AS "year",
               CAST(extract(quarter FROM d) AS int) AS "quarter",
               CAST(extract(month FROM d) AS int) AS "month",
               CAST(extract(day FROM d) AS int) AS "day",
               CAST(extract(isoyear FROM d) AS int) AS iso_year,
               CAST(extract(week FROM d) AS int) AS iso_week,
               CAST(extract(isodow FROM d) AS int) AS iso_weekday
        FROM calendar
    """
