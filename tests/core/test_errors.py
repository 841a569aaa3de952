"""Tests of the error message helpers."""

import sys

import pytest

from trailhouse.core.errors import UsageError, import_extra

METADATA = """Name: trailhouse
Requires-Dist: duckdb>=2
Requires-Dist: fastapi>=0.1; extra == 'serve'
Requires-Dist: psycopg[binary]>=3; extra == 'postgres'
Requires-Dist: uvicorn; extra == 'serve'
"""


@pytest.mark.parametrize(
    ("installer", "command"), [("pip", "/v/python -m pip install"), ("uv", "uv pip install -p /v/python")]
)
def test_missing_extra_error_has_install_command(tmp_path, monkeypatch, installer, command):
    dist_info = tmp_path / "trailhouse-1.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text(METADATA)
    (dist_info / "INSTALLER").write_text(installer)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "executable", "/v/python")
    with pytest.raises(UsageError) as raised:
        import_extra("no_such_package", "serve")
    assert str(raised.value).endswith(f'with: {command} "fastapi>=0.1" "uvicorn"')
