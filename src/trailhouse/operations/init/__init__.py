"""The `init` operation, which generates a project file from a source's catalog."""

from trailhouse.operations.init.starter_project import StarterProject, write_starter_project

__all__ = ["StarterProject", "write_starter_project"]
