"""A temporary PostgreSQL server on loopback, for the tests and the benchmarks."""

import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

PASSWORD = "kelp-Harbour-71"


def find_postgres_bin_directory():
    """Return the directory of initdb and pg_ctl, or None if PostgreSQL is not installed."""
    initdb_path = shutil.which("initdb")
    directories = [Path(initdb_path).resolve().parent] if initdb_path else []
    directories += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    directories += [*Path("/opt/homebrew/opt").glob("postgresql*/bin"), *Path("/usr/local/opt").glob("postgresql*/bin")]
    return next((directory for directory in directories if (directory / "initdb").exists()), None)


class PostgresServer:
    def __init__(self, directory, settings):
        self.directory = directory
        self._settings = settings
        self._database_counter = itertools.count(1)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]

    def build_url(self, database="postgres"):
        return f"postgresql://owner:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        name = f"db{next(self._database_counter)}"
        self.execute_as_admin(f"CREATE DATABASE {name}")
        return self.build_url(name)

    def drop_database(self, url):
        self.execute_as_admin(f"DROP DATABASE IF EXISTS {url.rsplit('/', 1)[1]} WITH (FORCE)")

    def execute_as_admin(self, statement):
        with psycopg.connect(self.build_url(), autocommit=True) as connection:
            connection.execute(statement)

    def start(self):
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": "''"}
        options = " ".join(f"-c {name}={value}" for name, value in (settings | self._settings).items())
        self.run_tool("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self.run_tool("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def run_tool(self, name, *arguments):
        # PostgreSQL refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        subprocess.run(
            [find_postgres_bin_directory() / name, *arguments],
            cwd=self.directory,
            user=user,
            check=True,
            stdout=subprocess.DEVNULL,
        )


@contextmanager
def run_postgres_server(**settings):
    with tempfile.TemporaryDirectory(prefix="trailhouse-postgres-") as name:
        directory = Path(name)
        (directory / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            shutil.chown(directory, "nobody")
        server = PostgresServer(directory, settings)
        options = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--no-locale", "--no-sync"]
        server.run_tool("initdb", "-D", "data", "-U", "owner", *options)
        server.start()
        try:
            yield server
        finally:
            server.stop()


if __name__ == "__main__":
    sys.exit(0 if find_postgres_bin_directory() else 1)
