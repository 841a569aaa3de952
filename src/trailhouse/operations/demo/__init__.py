"""The `demo` operation, which creates a sample project with synthetic data.

The manual's examples depend on that data, so the seeds and the order of the random draws must not change.
"""

from trailhouse.operations.demo.sample_project import Demo, create_demo

__all__ = ["Demo", "create_demo"]
