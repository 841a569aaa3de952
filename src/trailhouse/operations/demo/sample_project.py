"""Creation and execution of the sample project."""

from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from trailhouse.config.project_file import PROJECT_FILE
from trailhouse.core.errors import UsageError
from trailhouse.core.progress import Progress
from trailhouse.core.results import Run
from trailhouse.feed.model import Delta
from trailhouse.operations.demo import bw, campus
from trailhouse.operations.demo.consumer import pull_into_consumer_database
from trailhouse.operations.demo.crm import write_crm_database
from trailhouse.operations.demo.sales import write_sales_files
from trailhouse.project import Project, open_project


@dataclass(frozen=True)
class Demo:
    """The sample project, its results, and example keys for `history`."""

    project: Project
    run: Run
    # An opportunity that was won, and a date on which it was still open.
    record_id: str
    as_of: str
    # The run after one day of changes in the sources. None if the directory already contained the demo.
    next_day_run: Run | None
    # The changes of `orders` that the sample consumer pulled into its own database.
    pulled_delta: Delta
    # An enrollment that is graded in `next_day_run`.
    enrollment_key: tuple[str, ...] = campus.ENROLLMENT_KEY


def create_demo(directory: Path, progress: Progress) -> Demo:
    """Write the sample project to `directory` and run it. If `directory` already contains it, only run it again."""
    campus_path = directory / "campus.db"
    bw_path = directory / "bw.db"
    try:
        project_file = _write_project_file(directory)
        record_id, as_of = write_crm_database(directory / "crm.db", directory / "exports/audit_2025.csv")
        is_new = not campus_path.exists()
        if is_new:
            bw.write_first_request(bw_path)
            write_sales_files(directory / "inbox")
            campus.write_campus_database(campus_path)  # Written last, because it marks the sources as complete.
    except OSError as error:
        raise UsageError(
            f"Cannot write the demo to {directory}: {error.strerror}. Specify another directory."
        ) from None

    project = open_project(project_file, None)
    project.triggers("enrolments", apply=True)
    run = project.run(progress=progress)
    next_day_run = None
    if is_new:
        campus.apply_daily_changes(campus_path)
        bw.write_second_request(bw_path)
        next_day_run = project.run("enrolments", "classes", "programs", "orders", progress=progress)
    pulled_delta = pull_into_consumer_database(project.feed, directory, "orders")
    return Demo(project, run, record_id, as_of, next_day_run, pulled_delta)


def _write_project_file(directory: Path) -> Path:
    """Write the project file and return its path. `directory` must be new, empty, or contain the same file."""
    content = resources.files(__package__).joinpath(PROJECT_FILE).read_bytes()
    project_file = directory / PROJECT_FILE
    directory.mkdir(parents=True, exist_ok=True)
    contains_demo = project_file.is_file() and project_file.read_bytes() == content
    if not contains_demo and any(directory.iterdir()):
        raise UsageError(f"{directory} is not empty, and demo does not overwrite files. Specify a new directory.")
    project_file.write_bytes(content)
    return project_file
