"""Joins from a trail to its lookup views, which `lookups.py` defines."""

from collections.abc import Mapping
from dataclasses import dataclass

from trailhouse.core.table_names import TableNames

# The select list that reads the joins of `LookupJoins.build_fact_label_joins`.
LABEL_COLUMNS_SQL = """
    coalesce(logins.label, user_id) AS login, coalesce(field_labels.label, field_name) AS field_label,
    coalesce(old_labels.label, old_value) AS old_label, coalesce(new_labels.label, new_value) AS new_label
"""


@dataclass(frozen=True)
class LookupJoins:
    """A builder of LEFT JOIN clauses to the lookup views of `job`. Each joined alias has the column `label`."""

    names: TableNames
    job: str

    def qualify_view(self, lookup: str) -> str:
        """Return the SQL name of `lookup`: logins, field_labels, value_labels, or a dimension's, such as user_keys."""
        return self.names.qualify_metadata(f"{self.job}_{lookup}")

    def build_login_join(self, alias: str, user_id: str) -> str:
        """Join the login of the expression `user_id` as `alias`."""
        return build_label_join(self.qualify_view("logins"), alias, {"id": user_id})

    def build_field_label_join(self, row_alias: str) -> str:
        """Join the label of the field in `row_alias` as `field_labels`."""
        key = {
            "buscomp": f"{row_alias}.buscomp_name",
            "tbl": f"coalesce({row_alias}.tbl_name, '')",
            "field": f"{row_alias}.field_name",
        }
        return build_label_join(self.qualify_view("field_labels"), "field_labels", key)

    def build_value_label_join(self, alias: str, value: str) -> str:
        """Join the label of the id in the expression `value` as `alias`."""
        return build_label_join(self.qualify_view("value_labels"), alias, {"field": "upper(field_name)", "id": value})

    def build_fact_label_joins(self) -> str:
        """Join all that LABEL_COLUMNS_SQL reads to trail rows with the alias `t`."""
        return f"""
            {self.build_login_join("logins", "user_id")}
            {self.build_value_label_join("old_labels", "old_value")}
            {self.build_value_label_join("new_labels", "new_value")}
            {self.build_field_label_join("t")}
        """


def build_label_join(labels: str, alias: str, key: Mapping[str, str]) -> str:
    """Join the FROM item `labels` as `alias`. `key` maps each of its key columns to the expression that it must equal.

    The key is compared as one string. With several conditions, a planner may merge on the first alone and compare
    each fact with every label. GROUP BY proves the key unique, so the join is dropped if a query reads no label.
    """
    label_key = " || chr(31) || ".join(key.keys())
    row_key = " || chr(31) || ".join(key.values())
    return f"""LEFT JOIN (SELECT {label_key} AS label_key, min(label) AS label FROM {labels} GROUP BY 1) {alias}
        ON {alias}.label_key = {row_key}"""
