"""Pagination of a load's changes."""

import random

from tests.support.files import configure_file_job, write_inbox_file
from trailhouse.web.queries import changes, loads
from trailhouse.web.queries.common import open_readonly_warehouse


def test_change_pages_are_in_feed_order(workspace, monkeypatch):
    monkeypatch.setattr(changes, "_MAX_FULL_SORT_ROWS", 0)
    configure_file_job(workspace, key=["id"])
    ids = random.Random(1).sample(range(1000), 170)
    # Each later load moves some rows of earlier loads to the table of past versions.
    for amount, file_ids in enumerate([ids, ids[:70] + ids[120::2], ids[:30]]):
        write_inbox_file(workspace, f"{amount}", *(f"{row_id},{amount}" for row_id in file_ids))
        workspace.run()
    with open_readonly_warehouse(workspace.project.config, workspace.directory) as warehouse:
        for audit_sid, expected in ((1, ids), (2, ids[:70] + ids[120::2])):
            load = loads.get_load(warehouse, audit_sid)
            last_page = changes.get_load_changes(warehouse, load).page.pagination.last_page
            pages = [
                changes.get_load_changes(warehouse, load, page_number=number + 1).page.rows
                for number in range(last_page)
            ]
            assert [int(change.text_values["id"]) for page in pages for change in page] == expected
            assert {len(page) for page in pages[:-1]} == {50}
