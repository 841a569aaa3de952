"""The working directories, cached data files and temporary databases of the benchmarks."""

import multiprocessing
import shutil
from pathlib import Path

import yaml

BENCHMARKS_DIRECTORY = Path(__file__).parent
WORK_DIRECTORY = BENCHMARKS_DIRECTORY / ".work"
DUCKDB_FILE = "warehouse.duckdb"


def create_empty_directory(name="run"):
    directory = WORK_DIRECTORY / name
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


def create_project(name="run", **config):
    """Return a new directory that contains only a project file with the top-level keys in `config`."""
    directory = create_empty_directory(name)
    write_project_file(directory, **config)
    return directory


def write_project_file(directory, **config):
    (directory / "trailhouse.yml").write_text(yaml.safe_dump(config))


def copy_project(directory):
    """Return a new copy of `directory`, so that each repeat starts from the same state."""
    return shutil.copytree(directory, create_empty_directory(get_copy_path(directory).name), dirs_exist_ok=True)


def get_copy_path(directory):
    return directory.with_name(f"{directory.name}-copy")


def generate_once(name, write_data):
    """Return the path of the data file or directory `name`. If it does not exist, call `write_data(path)` first.

    `write_data` runs in a child process, because processes that are timed later inherit this one's peak memory.
    """
    path = WORK_DIRECTORY / name
    if path.exists():
        return path
    WORK_DIRECTORY.mkdir(exist_ok=True)
    partial_path = path.with_name(f"partial-{name}")
    if partial_path.is_dir():
        shutil.rmtree(partial_path)
    partial_path.unlink(missing_ok=True)
    if run_in_child_process(write_data, partial_path):
        raise SystemExit(f"Could not generate {path}.")
    return partial_path.replace(path)


def run_in_child_process(function, *arguments, name=None):
    """Call `function` in a forked process called `name`, and return its exit code."""
    process = multiprocessing.get_context("fork").Process(target=function, name=name, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def run_in_new_database(server, function):
    """Return `function(url)`, where `url` is that of a temporary database on the PostgreSQL `server`."""
    url = server.create_database()
    server.execute_as_admin("CHECKPOINT")
    result = function(url)
    server.drop_database(url)
    return result
