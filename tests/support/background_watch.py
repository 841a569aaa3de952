import threading
from contextlib import contextmanager
from datetime import timedelta
from queue import Queue


@contextmanager
def watch_in_background(workspace, *jobs, interval, **options):
    """Run `watch` in a thread, and yield a function that waits for the next load and returns it."""
    stop = threading.Event()
    loads = Queue()

    def collect_loads():
        for run in workspace.project.watch(*jobs, interval=timedelta(seconds=interval), stop=stop, **options):
            for load in run.loads:
                loads.put(load)

    thread = threading.Thread(target=collect_loads)
    thread.start()
    try:
        yield lambda: loads.get(timeout=60)
    finally:
        stop.set()
        thread.join()
