"""Preloads the modules that a run of any job kind imports. Opens no file or connection."""

import importlib
import pkgutil

import sqlalchemy.dialects.sqlite  # noqa: F401

import trailhouse

for package in ("cli", "jobs", "operations", "pipeline", "runtime", "state", "warehouse", "engines.duckdb"):
    for module in pkgutil.walk_packages(
        [f"{trailhouse.__path__[0]}/{package.replace('.', '/')}"], f"trailhouse.{package}."
    ):
        importlib.import_module(module.name)
for name in ("project", "engines.sqlite.source", "engines.postgres.warehouse"):
    importlib.import_module(f"trailhouse.{name}")
trailhouse.decode("")
