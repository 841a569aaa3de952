"""Resolution of a report's parameters to a trail, a business component and a field."""

from collections.abc import Callable, Sequence
from datetime import time

from trailhouse.core.errors import UsageError, suggest_choice
from trailhouse.core.identifiers import quote_literal
from trailhouse.core.time_arguments import parse_time_argument
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.siebel.marts import durations
from trailhouse.siebel.marts.lookup_joins import LookupJoins, build_label_join
from trailhouse.siebel.marts.report_parameters import ReportParameters
from trailhouse.siebel.marts.reports.trail_profile import AuditedField, TrailProfile, profile_trail
from trailhouse.siebel.marts.star_settings import read_star_settings
from trailhouse.warehouse import get_mart_dialect
from trailhouse.warehouse.jobs import read_stored_job
from trailhouse.warehouse.migrations import is_initialized

_DEFAULT_BUSCOMP = "Opportunity"
_STAGE_FIELDS = ("Sales Stage", "CURR_STG_ID", "Sales Stage Id", "STATUS_CD", "Status", "SR_STAT_ID", "EVT_STAT_CD")


class ReportContext:
    """The resolved parameters of a report, the `executor` that runs its queries, and the `notes` for its reader.

    With `allow_fallback`, an unknown business component or field is replaced by one that exists. That suits a user
    interface that shows the choices. A caller that runs many reports can pass a caching `get_profile`.
    """

    def __init__(
        self,
        warehouse: Warehouse,
        parameters: ReportParameters,
        *,
        allow_fallback: bool = False,
        get_profile: Callable[[Warehouse, str], TrailProfile] = profile_trail,
    ) -> None:
        self.executor = get_mart_dialect(warehouse).create_report_executor(warehouse)
        self.parameters = parameters
        self._since = None if parameters.since is None else parse_time_argument(parameters.since, time.min)
        self._until = None if parameters.until is None else parse_time_argument(parameters.until)
        if self._since and self._until and self._since > self._until:
            raise UsageError(f"--from {parameters.since} is after --to {parameters.until}. Swap them.")

        self.job = _resolve_job(list_trail_jobs(warehouse), parameters.job)
        self.table, _ = read_stored_job(warehouse, self.job)
        self._joins = LookupJoins(warehouse.names, self.job)
        self._profile = get_profile(warehouse, self.job)
        self.buscomps = sorted(filter(None, self._profile.buscomps))
        self.buscomp = self._resolve_buscomp(allow_fallback)
        self._display_name = self.buscomp or self.job
        self.fields = self._profile.list_fields(self.buscomp)
        self.field = self._resolve_stage_field(allow_fallback)

        self._labels_query = f"""
            SELECT * FROM {self._joins.qualify_view("value_labels")}
            WHERE field = upper({quote_literal(self.field.name)})
        """
        self._has_labels = bool(warehouse.fetch_all(f"{self._labels_query} LIMIT 1"))
        self.notes = self._build_initial_notes()

    @property
    def buscomp_condition(self) -> str:
        return "buscomp_name IS NULL" if self.buscomp is None else f"buscomp_name = {quote_literal(self.buscomp)}"

    def find_field(self, requested: str | None, default_names: Sequence[str], option: str) -> AuditedField | None:
        """Return the field with the name or label `requested`, or by default the first of `default_names` that exists.

        `option` is the command-line option to mention in an error.
        """
        for name in [requested] if requested else default_names:
            matches = self._match_fields(name)
            matches = [field for field in matches if field.qualified_name == requested] or matches
            if len(matches) > 1:
                choices = suggest_choice("", [field.qualified_name for field in matches])
                raise UsageError(f"Several fields of {self._display_name} match {name}. Set {option}. {choices}")
            if matches:
                return matches[0]
        if requested:
            raise UsageError(
                f"{self.job} holds no change of {requested} in {self._display_name}. {self._suggest_field(requested)}"
            )
        return None

    def build_periods_source(self) -> str:
        """Return a FROM item for the field's periods, with the added columns `stage` (nullable) and `next_stage`."""
        stage = "value"
        next_stage = "next_value"
        label_joins = ""
        if self._has_labels:
            stage = "coalesce(value_labels.label, value)"
            next_stage = "coalesce(next_labels.label, next_value)"
            label_joins = self.build_label_joins(value_labels="value", next_labels="next_value")
        if self.field.table:
            all_changes = durations.build_all_field_changes_query(self.table, self.buscomp_condition)
            changes = f"{all_changes} WHERE {self.field.condition}"
        else:
            changes = durations.build_field_changes_query(self.table, self.buscomp_condition, self.field.condition)
        periods = durations.build_periods_query(self.table, self.executor.stage_query(changes), "record_id")
        return f"""(
            SELECT p.*, {stage} AS stage,
                   CASE WHEN deleted THEN '(deleted)' ELSE coalesce({next_stage}, '(empty)') END AS next_stage
            FROM ({periods}) p {label_joins}
        ) periods"""

    def build_label_joins(self, **values_by_alias: str) -> str:
        """Join, under each alias, the `label` of an expression that holds a value of the field."""
        labels = self.executor.stage_query(self._labels_query)
        return " ".join(build_label_join(labels, alias, {"id": value}) for alias, value in values_by_alias.items())

    def build_login_join(self, user_id: str) -> str:
        """Join the login of the expression `user_id` as `logins.label`."""
        logins = self.executor.stage_query(f"SELECT * FROM {self._joins.qualify_view('logins')}")
        return build_label_join(logins, "logins", {"id": user_id})

    def build_time_range_condition(self, column: str) -> str:
        """Return the condition that `column` is between `since` and `until`."""
        conditions = []
        if self._since:
            conditions.append(f"{column} >= TIMESTAMP '{self._since}'")
        if self._until:
            conditions.append(f"{column} <= TIMESTAMP '{self._until}'")
        return " AND ".join(conditions) or "true"

    def resolve_as_of(self) -> str:
        """Return `as_of` as a SQL literal, and add a note. An export may be old, so the default is the trail's end."""
        if self.parameters.as_of is None:
            as_of = self._profile.latest_operation_time
            self.notes.append(f"As of {as_of} on the source's clock, where the trail ends.")
        else:
            as_of = parse_time_argument(self.parameters.as_of)
            self.notes.append(f"As of {as_of.replace(microsecond=0)} on the source's clock.")
        return f"TIMESTAMP '{as_of}'"

    def _resolve_buscomp(self, allow_fallback: bool) -> str | None:
        """Return the business component, or None for the rows without BUSCOMP_NAME."""
        requested = self.parameters.buscomp
        available = self._profile.buscomps
        if not available:
            raise UsageError(f"{self.job} holds no change of any field yet. Run it when the source has audit rows.")
        if requested is None and len(available) == 1:
            return available.pop()
        if requested in self.buscomps:
            return requested
        for name in self.buscomps:
            if name.casefold() == (requested or _DEFAULT_BUSCOMP).casefold():
                return name
        if allow_fallback:
            return _DEFAULT_BUSCOMP if _DEFAULT_BUSCOMP in self.buscomps else next(iter(self.buscomps), None)
        if not self.buscomps:
            raise UsageError(f"The rows of {self.job} have no BUSCOMP_NAME. Omit --buscomp, or export that column.")
        choices = suggest_choice(requested or "", self.buscomps)
        if requested:
            raise UsageError(f"{self.job} holds no change of {requested}. {choices}")
        raise UsageError(f"Name a business component with --buscomp. {choices}")

    def _resolve_stage_field(self, allow_fallback: bool) -> AuditedField:
        try:
            field = self.find_field(self.parameters.field, _STAGE_FIELDS, "--field")
        except UsageError:
            if not allow_fallback:
                raise
            field = next((match for name in _STAGE_FIELDS for match in self._match_fields(name)), None)
        if field:
            return field
        if allow_fallback:
            return self.fields[0]
        raise UsageError(f"Name the field of {self._display_name} to report on with --field. {self._suggest_field('')}")

    def _build_initial_notes(self) -> list[str]:
        title_parts = [self._display_name, self.field.label]
        if self.parameters.since:
            title_parts.append(f"from {self.parameters.since}")
        if self.parameters.until:
            title_parts.append(f"to {self.parameters.until}")
        notes = [f"{', '.join(title_parts)}."]
        if self.field.name.upper().endswith(("_ID", " ID")) and not self._has_labels:
            notes.append(f"{self.field.name} holds ids. To see names, load their table and name it in labels.values.")
        return notes

    def _match_fields(self, name: str) -> list[AuditedField]:
        """Return the fields named `name`, or else those with that label, ignoring case."""
        name = name.casefold()
        by_name = [field for field in self.fields if name in (field.name.casefold(), field.qualified_name.casefold())]
        return by_name or [field for field in self.fields if field.label.casefold() == name]

    def _suggest_field(self, requested: str) -> str:
        choices = {name for field in self.fields for name in (field.qualified_name, field.label)}
        return suggest_choice(requested, choices)


def list_trail_jobs(warehouse: Warehouse) -> list[str]:
    """Return the names of the jobs that have a star schema."""
    if not is_initialized(warehouse):
        return []
    return [job for job in read_star_settings(warehouse) if warehouse.get_schema(f"{job}_durations") is not None]


def _resolve_job(jobs: Sequence[str], requested: str | None) -> str:
    if not jobs:
        raise UsageError("Reports read a Siebel trail, and this warehouse has none yet. Run a siebel job first.")
    if requested is None and len(jobs) > 1:
        raise UsageError(f"The warehouse has several trails. Name the job after the report. {suggest_choice('', jobs)}")
    if requested is not None and requested.lower() not in jobs:
        raise UsageError(f"{requested} is not a siebel job that has run. {suggest_choice(requested, jobs)}")
    return (requested or jobs[0]).lower()
