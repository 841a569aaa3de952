"""A scratch schema on any server, accessed through SQLAlchemy so that one test covers every dialect."""

import re
import secrets
import time
from contextlib import contextmanager

import sqlalchemy as sa

from trailhouse import RunError

_DRIVERS = {"postgres(ql)?": "postgresql+psycopg", "mysql|mariadb": "mysql+pymysql", "mssql": "mssql+mssqlpython"}
_CREATE_STATEMENTS = {
    "oracle": ["CREATE USER {0} IDENTIFIED BY {1} ACCOUNT LOCK", "GRANT UNLIMITED TABLESPACE TO {0}"],
    "mysql": ["CREATE SCHEMA {0} CHARACTER SET utf8mb4"],
}
_DROP_STATEMENTS = {
    "oracle": "DROP USER {} CASCADE",
    "postgresql": "DROP SCHEMA {} CASCADE",
    "hana": "DROP SCHEMA {} CASCADE",
    "db2": "DROP SCHEMA {} RESTRICT",
}


class ScratchSchema:
    """A temporary schema. `engine` is the dialect name, and `url` the unmodified URL, for the project file."""

    def __init__(self, url):
        scheme, address = url.split("://", 1)
        scheme = next((driver for pattern, driver in _DRIVERS.items() if re.fullmatch(pattern, scheme)), scheme)
        self.url = url
        self.schema = f"trailhouse_{secrets.token_hex(4)}"
        self.sqlalchemy_engine = sa.create_engine(f"{scheme}://{address}")
        self.engine = self.sqlalchemy_engine.dialect.name.replace("ibm_db_sa", "db2").replace("mariadb", "mysql")
        self.metadata = sa.MetaData(schema=self.schema)

    def create_table(self, name, *parts):
        table = sa.Table(name, self.metadata, *parts)
        table.create(self.sqlalchemy_engine)
        return table

    def execute(self, *statements):
        """Execute SQLAlchemy or text `statements` in one transaction. In text, {} stands for the schema."""
        with self.sqlalchemy_engine.begin() as connection:
            for statement in statements:
                if isinstance(statement, str):
                    connection.exec_driver_sql(
                        statement.replace("{}", self.schema), execution_options={"no_parameters": True}
                    )
                else:
                    connection.execute(statement)

    def insert_rows(self, table, *rows):
        with self.sqlalchemy_engine.begin() as connection:
            connection.execute(table.insert(), [dict(zip(table.columns.keys(), row, strict=True)) for row in rows])

    def fetch_rows(self, *columns):
        with self.sqlalchemy_engine.connect() as connection:
            return list(map(tuple, connection.execute(sa.select(*columns))))

    def configure(self, workspace, **jobs):
        jobs = {name: {**job, "source": "s", "table": f"{self.schema}.{job['table']}"} for name, job in jobs.items()}
        workspace.configure(sources={"s": self.url}, jobs=jobs)

    def run(self, workspace):
        """Run all jobs, with one retry: Oracle has no snapshot of a table for a few seconds after DDL."""
        try:
            return workspace.run()
        except RunError as error:
            if "in a few seconds" not in str(error):
                raise
        time.sleep(10)
        return workspace.run()


@contextmanager
def create_scratch_schema(url):
    scratch = ScratchSchema(url)
    try:
        create_statements = _CREATE_STATEMENTS.get(scratch.engine, ["CREATE SCHEMA {0}"])
        password = f"Aa1_{secrets.token_hex(8)}"
        scratch.execute(*(statement.format(scratch.schema, password) for statement in create_statements))
        try:
            yield scratch
        finally:
            names = sa.inspect(scratch.sqlalchemy_engine).get_table_names(scratch.schema)
            tables = (sa.Table(name, sa.MetaData(scratch.schema)) for name in names)
            scratch.execute(*map(sa.schema.DropTable, tables), _DROP_STATEMENTS.get(scratch.engine, "DROP SCHEMA {}"))
    finally:
        scratch.sqlalchemy_engine.dispose()
