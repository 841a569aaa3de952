"""The settings digest in the file manifest is stored format: a different value would load every file again."""

import pytest

from trailhouse.config import FileOptions
from trailhouse.config.jobs import FileJob
from trailhouse.jobs.inbox.planner import compute_settings_digest
from trailhouse.jobs.registry import get_kind

FILE_SETTINGS = {
    "key": "id",
    "audit_sid_column": 0,
    "header": 0,
    "quote": "none",
    "null": ["NA"],
    "columns": {"b": "text", "a": "integer"},
    "filter": "a > 1",
    "encoding": "cp1252",
    "delimiter": ";",
    "decimal": ",",
    "date_format": "%d.%m.%Y",
    "skip": 0,
    "footer": 1,
    "sheet": "S",
}
OPENHUB_SETTINGS = {
    "key": "k",
    "request": "r",
    "order_by": "o",
    "recordmode": "m",
    "key_figures": "f",
    "delete_key": "k",
}
DEFAULT_DIGEST = "2302012013300290875"


def build_job(kind, settings):
    return get_kind(kind).config_model.model_validate({"kind": kind, "files": "a", **settings})


@pytest.mark.parametrize(
    ("kind", "settings", "format_1_digest"),
    [
        ("file", {}, DEFAULT_DIGEST),
        ("file", {"quote": '"', "key": [], "max_rejects": 1, "archive": "done"}, DEFAULT_DIGEST),
        ("file", FILE_SETTINGS, "1203072164568250343"),
        ("checksum", {"key": [], "exclude": "x", "widths": [1, 2]}, "7156415536132391873"),
        ("siebel", {"buscomps": "Opportunity"}, "2729761200590651128"),
        ("openhub", OPENHUB_SETTINGS, "2394028231809013972"),
    ],
)
def test_digest_equals_that_of_format_1(kind, settings, format_1_digest):
    assert compute_settings_digest(build_job(kind, settings)) == format_1_digest


def test_new_setting_does_not_change_the_digest():
    class FutureJob(FileJob):
        comment_prefix: str = "#"

    assert compute_settings_digest(FutureJob(kind="file", files=["a"], comment_prefix=";")) == DEFAULT_DIGEST


def test_every_file_option_enters_the_digest():
    options = (
        build_job("file", FILE_SETTINGS).get_file_options() | build_job("file", {"widths": [1]}).get_file_options()
    )
    assert options.keys() == FileOptions.model_fields.keys()
