"""A worker pool of Spark executors. It uses the active Spark context, or starts one when it first has a task."""

import logging
import os
import pickle
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import override

import pyarrow as pa
from py4j.protocol import Py4JError  # type: ignore[import-untyped]
from pyspark import RDD, SparkConf, SparkContext, TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from trailhouse.config.jobs import SiebelJob
from trailhouse.conversion.record_stream import ParseOptions, RecordStream, add_position_column
from trailhouse.core import redaction
from trailhouse.core.batches import BATCH_BYTES, coalesce_batches
from trailhouse.core.errors import TrailhouseError, UsageError
from trailhouse.jobs.siebel.dataset import jdbc
from trailhouse.jobs.siebel.dataset.read_tasks import ReadResult, SourceReader
from trailhouse.jobs.siebel.dataset.table_ranges import TableRanges
from trailhouse.jobs.siebel.dataset.workers import (
    Batches,
    PartitionedBatches,
    WorkerPool,
    deserialize_batch,
    serialize_batch,
)
from trailhouse.jobs.siebel.source_table import get_cursor_column, select_source_columns
from trailhouse.siebel.spark_arrow import map_arrow_partitions

_DEFAULT_CONF = {
    # The load's error reports a failure, for which Spark would log hundreds of lines.
    "spark.log.level": "OFF",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(BATCH_BYTES),
}
# Spark's ports have no authentication, and in local mode no other host needs them.
_LOCAL_MODE_CONF = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
_JDBC_LOGGER = "org.apache.spark.sql.execution.datasources.jdbc.connection.BasicConnectionProvider"
_LOG4J_CONFIGURATOR = "org.apache.logging.log4j.core.config.Configurator"
_PICKLED_RESULT_SCHEMA = pa.schema({"result": pa.binary()})
# Matches the class and message of each exception in a Java or Python stack trace.
_EXCEPTION_PATTERN = re.compile(r"^\s*(?:Caused by: |: )?((?:\w+\.)*\w*(?:Error|Exception)): (.+)", re.MULTILINE)
_ADVICE_BY_ERROR_TEXT = {
    "ClassNotFound": "That class was not found. Name the jar of the JDBC driver, as spark_conf: {spark.jars: PATH}.",
    "No suitable driver": "Check jdbc, and put its driver's jar in spark.driver.extraClassPath and spark.jars.",
    "No module named": "Install Trailhouse for the executors' Python, and name that in PYSPARK_PYTHON.",
}
_DEFAULT_ADVICE = "To see Spark's log, set spark_conf: {spark.log.level: WARN}."


class SparkWorkerPool(WorkerPool):
    def __init__(self, job_name: str, job: SiebelJob) -> None:
        self._job_name = job_name
        self._master = job.spark or ""
        self._conf = job.spark_conf
        self._exit_stack = ExitStack()

    @override
    def get_parallelism(self) -> int:
        with self._use_context() as context:
            return context.defaultParallelism

    @override
    def map[T, R](self, task: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if not items:
            return []
        with self._use_context() as context:
            return _parallelize_items(context, items).map(task).collect()

    @override
    def run_shuffle[R](
        self,
        mappers: Sequence[Callable[[], PartitionedBatches]],
        reducer: Callable[[Batches], PartitionedBatches],
        reducer_count: int,
        consumer: Callable[[int, Batches], R],
        consumer_count: int,
    ) -> list[R]:
        with self._use_context() as context:
            return (
                _parallelize_items(context, mappers)
                .flatMap(lambda mapper: _serialize_batches(mapper()))
                .partitionBy(reducer_count, int)
                .mapPartitions(lambda pairs: _serialize_batches(reducer(_deserialize_batches(pairs))))
                .partitionBy(consumer_count, int)
                .mapPartitionsWithIndex(lambda index, pairs: [consumer(index, _deserialize_batches(pairs))])
                .collect()
            )

    @override
    def read_ranges(self, reader: SourceReader, ranges: TableRanges) -> list[ReadResult]:
        """Read `ranges` over JDBC, or with the Python driver if the source's engine has no JDBC settings."""
        job = ranges.job
        table = ranges.table
        connection = jdbc.build_jdbc_connection(job.source or "", ranges.url, job.jdbc)
        if connection is None:
            return super().read_ranges(reader, ranges)
        url, properties = connection
        redaction.register_url_secrets(f"password={properties.get('password', '')}")

        columns = {name: table.columns[name] for name in select_source_columns(job, table)}
        columns_by_alias = {f"c{index}": column for index, column in enumerate(columns.values())}
        select_list = [
            f"{jdbc.build_select_expression(ranges.url, column)} AS {alias}"
            for alias, column in columns_by_alias.items()
        ]
        select_list.append(f"{get_cursor_column(job, table).sql} AS cursor_value")
        where_clause = f" WHERE {ranges.condition}" if ranges.condition else ""
        query = f"(SELECT {', '.join(select_list)} FROM {table.sql}{where_clause}) trail"
        # Reading values as the driver's text keeps Java's time zone, calendar and precision from altering them.
        properties["customSchema"] = ", ".join(
            f"{alias} string" for alias, column in columns_by_alias.items() if column.type.type != pa.binary()
        )
        empty_stream = RecordStream(
            table.display_name,
            {name: column.type for name, column in columns.items()},
            {name: column.source_name for name, column in columns.items()},
            (),
            parse_options=ParseOptions.from_file_options(job),
            is_complete=False,
        )
        task = partial(_read_partition, reader, empty_stream)
        with self._use_context() as context:
            frame = _read_jdbc_without_logging(context, url, query, ranges.build_predicates("cursor_value"), properties)
            rows = map_arrow_partitions(frame.select(*columns_by_alias), task, _PICKLED_RESULT_SCHEMA).collect()
        return [pickle.loads(result) for (result,) in rows]

    @override
    def close(self) -> None:
        self._exit_stack.close()

    @contextmanager
    def _use_context(self) -> Iterator[SparkContext]:
        """Yield the Spark context, and translate Spark's errors. Only JDBC needs a session, which starts slower."""
        try:
            context = SparkContext._active_spark_context or self._start_context()
            if context.master != self._master:
                raise UsageError(
                    f"This program's Spark session runs on {context.master}. Name that master, or stop it first."
                )
            yield context
        except (PySparkException, Py4JError) as error:
            raise self._translate_error(error) from None

    def _translate_error(self, error: Exception) -> TrailhouseError:
        """Return an error with the root cause of `error`."""
        # A PySpark exception lacks the causes of the Java exception that it replaces.
        trace = str(error.__context__ if isinstance(error.__context__, Py4JError) else error)
        causes = _EXCEPTION_PATTERN.findall(trace)
        class_name, message = causes[-1] if causes else ("", trace.strip().partition("\n")[0])
        if class_name.startswith("trailhouse."):
            return TrailhouseError(message)
        matching_advice = (advice for text, advice in _ADVICE_BY_ERROR_TEXT.items() if text in class_name + message)
        advice = next(matching_advice, _DEFAULT_ADVICE)
        return TrailhouseError(f"Spark on {self._master}: {message.rstrip('.')}. {advice}")

    def _start_context(self) -> SparkContext:
        settings = _DEFAULT_CONF
        if self._master.startswith("local"):
            settings = settings | _LOCAL_MODE_CONF
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        conf = SparkConf().setAll(list((settings | self._conf).items()))
        if threading.current_thread() is threading.main_thread():
            # Spark replaces the SIGINT handler, and does not restore it when it stops.
            self._exit_stack.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        try:
            return self._exit_stack.enter_context(SparkContext(self._master, f"trailhouse {self._job_name}", conf=conf))
        except PySparkException as error:
            if error.getCondition() != "JAVA_GATEWAY_EXITED":
                raise
            raise UsageError(
                f"Spark did not start on {self._master}. It needs Java 17 or later, on PATH or in JAVA_HOME; a master "
                "such as local[4], spark://host:7077 or yarn; and every file that spark_conf names."
            ) from None


def _read_jdbc_without_logging(
    context: SparkContext, url: str, query: str, predicates: list[str], properties: dict[str, str]
) -> DataFrame:
    """Return the rows of `query`, with the loggers disabled that would reveal the password at level DEBUG.

    Spark logs each connection's properties, and Py4J logs every argument that it passes to Java.
    """
    session = SparkSession.builder.getOrCreate()
    getattr(context._jvm, _LOG4J_CONFIGURATOR).setLevel(_JDBC_LOGGER, "OFF")
    py4j_logger = logging.getLogger("py4j")
    previous_level = py4j_logger.level
    py4j_logger.setLevel(logging.INFO)
    try:
        rows = session.read.jdbc(url, query, predicates=predicates, properties=properties)
    finally:
        py4j_logger.setLevel(previous_level)
    # Executors start at any time with their own log levels, so each task must disable the logger itself. This join
    # strategy evaluates its right side, one row whose filter disables the logger, before it opens its left side.
    disabling_row = session.range(1, numPartitions=1).where(
        f"NOT reflect('{_LOG4J_CONFIGURATOR}', 'setLevel', '{_JDBC_LOGGER}', 'OFF') <=> ''"
    )
    return rows.crossJoin(disabling_row.hint("shuffle_replicate_nl"))


def _parallelize_items[T](context: SparkContext, items: Sequence[T]) -> RDD[T]:
    """Return an RDD with one partition per item."""
    return context.parallelize(items, len(items))


def _serialize_batches(batches: PartitionedBatches) -> Iterator[tuple[int, bytes]]:
    # Shuffling entire batches avoids all per-row work in the JVM.
    return ((partition, serialize_batch(batch)) for partition, batch in batches)


def _deserialize_batches(pairs: Iterable[tuple[int, bytes]]) -> Batches:
    return (deserialize_batch(data) for _, data in pairs)


def _read_partition(reader: SourceReader, empty_stream: RecordStream, batches: Batches) -> Iterator[pa.RecordBatch]:
    """Run the read task on `batches`, which `empty_stream` describes, and yield its pickled result as one row."""
    task_context = TaskContext.get()
    assert task_context is not None
    stream = replace(empty_stream, batches=add_position_column(coalesce_batches(batches), list(empty_stream.types)))
    result = reader.read_stream(task_context.partitionId(), lambda: nullcontext(stream))
    yield pa.record_batch([[pickle.dumps(result)]], schema=_PICKLED_RESULT_SCHEMA)
