"""The models of the project file, and its loader."""

from trailhouse.config.files import FileOptions
from trailhouse.config.jobs import Job
from trailhouse.config.project import Config
from trailhouse.config.values import Settings

__all__ = ["Config", "FileOptions", "Job", "Settings"]
