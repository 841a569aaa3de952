"""Siebel trails as Spark DataFrames, with the same decoder and SQL as a job uses."""

from trailhouse.core.errors import import_extra
lazy from trailhouse.spark.decoding import Decoded, decode
lazy from trailhouse.spark.periods import durations

__all__ = ["Decoded", "decode", "durations"]

import_extra("pyspark", "spark")
