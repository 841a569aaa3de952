"""Harnesses for a project directory and its databases, which they inspect with the engines' own drivers."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import duckdb
import psycopg
import yaml

import trailhouse
from tests.support import mariadb


class DatabaseHarness:
    """A real database. `location` is a URL or a file path."""

    def __init__(self, engine, location):
        self.engine = engine
        self.location = str(location)
        self.url = f"sqlite:///{location}" if engine == "sqlite" else self.location
        if engine == "general":
            self.url = self.location.replace("postgresql://", "postgresql+pg8000://")

    @contextmanager
    def connect(self):
        """Yield a connection in autocommit mode."""
        connectors = {
            "duckdb": lambda: duckdb.connect(self.location),
            "general": lambda: psycopg.connect(self.location, autocommit=True),
            "mariadb": lambda: mariadb.MariadbConnection(self.location),
            "postgres": lambda: psycopg.connect(self.location, autocommit=True),
            "sqlite": lambda: sqlite3.connect(self.location, isolation_level=None),
        }
        with closing(connectors[self.engine]()) as connection:
            yield connection

    def execute(self, *statements):
        with self.connect() as connection:
            for statement in statements:
                connection.execute(statement)

    def fetch_rows(self, query):
        with self.connect() as connection:
            return connection.execute(query).fetchall()

    def fetch_column(self, query):
        return [row[0] for row in self.fetch_rows(query)]

    def fetch_value(self, query):
        [(value,)] = self.fetch_rows(query)
        return value


class ProjectHarness(DatabaseHarness):
    def __init__(self, engine, location, directory):
        super().__init__(engine, location)
        self.directory = directory

    def write_file(self, name, content):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, **settings):
        """Write the project file."""
        self.write_file("trailhouse.yml", yaml.safe_dump({"warehouse": self.location, **settings}, sort_keys=False))

    @property
    def project(self):
        return trailhouse.open(self.directory)

    def run(self, *jobs):
        return self.project.run(*jobs)

    def run_command(self, *arguments, stdin=None, **environment):
        """Run the command line in a subprocess."""
        return run_cli(self.directory, *arguments, stdin=stdin, **environment)


def run_cli(directory, *arguments, stdin=None, **environment):
    return subprocess.run(
        [sys.executable, "-m", "trailhouse", *map(str, arguments)],
        cwd=directory,
        env=os.environ | environment,
        input=stdin or "",
        capture_output=True,
        text=True,
    )
