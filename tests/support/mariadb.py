"""A temporary MariaDB server on loopback, for the tests and the benchmarks."""

import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pymysql

from tests.support.postgres import PASSWORD

_STARTUP_TIMEOUT_SECONDS = 60


def find_mariadb_executable(name):
    """Return the path of the executable `name`, or None if MariaDB is not installed."""
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/libexec"]))


class MariadbConnection:
    """A connection with the other drivers' interface, which accepts ANSI quoting: "names" and 'text\\'."""

    def __init__(self, url):
        parts = urlsplit(url)
        self._connection = pymysql.connect(
            host=parts.hostname,
            port=parts.port,
            user=parts.username,
            password=unquote(parts.password).encode(),
            database=parts.path[1:],
            autocommit=True,
            ssl_disabled=True,
            sql_mode="ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT,STRICT_ALL_TABLES",
        )

    def execute(self, statement):
        cursor = self._connection.cursor()
        cursor.execute(statement)
        self._rows = list(cursor.fetchall())
        return self

    def fetchall(self):
        return self._rows

    def close(self):
        self._connection.close()


class MariadbServer:
    def __init__(self):
        self._database_counter = itertools.count(1)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]

    def build_url(self, database="mysql"):
        return f"mariadb://owner:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        name = f"db{next(self._database_counter)}"
        self.execute_as_admin(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return self.build_url(name)

    def drop_database(self, url):
        self.execute_as_admin(f"DROP DATABASE {url.rsplit('/', 1)[1]}")

    def execute_as_admin(self, statement):
        with closing(MariadbConnection(self.build_url())) as connection:
            connection.execute(statement)


@contextmanager
def run_mariadb_server(**settings):
    with tempfile.TemporaryDirectory(prefix="trailhouse-mariadb-") as name:
        server = MariadbServer()
        Path(name, "init.sql").write_text(f"GRANT ALL ON *.* TO owner IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n")
        common_options = ["--no-defaults", f"--datadir={name}/data", f"--tmpdir={name}", "--innodb-log-file-size=32M"]
        if os.geteuid() == 0:
            common_options.append("--user=root")
        subprocess.run(
            [find_mariadb_executable("mariadb-install-db"), *common_options, "--skip-test-db"],
            check=True,
            capture_output=True,
        )
        required_settings = {
            "bind_address": "127.0.0.1",
            "port": server.port,
            "socket": "socket",
            "init_file": f"{name}/init.sql",
        }
        options = [f"--{option}={value}" for option, value in (required_settings | settings).items()]
        command = [
            find_mariadb_executable("mariadbd"),
            *common_options,
            *options,
            "--skip-name-resolve",
            f"--log-error={name}/log",
        ]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                _wait_until_ready(server, process, Path(name, "log"))
                yield server
            finally:
                process.kill()


def _wait_until_ready(server, process, log_path):
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(pymysql.OperationalError):
            return server.execute_as_admin("SELECT 1")
        time.sleep(0.05)
    raise RuntimeError(f"MariaDB did not start:\n{log_path.read_text()}")


if __name__ == "__main__":
    sys.exit(0 if find_mariadb_executable("mariadbd") and find_mariadb_executable("mariadb-install-db") else 1)
