"""The import graph has no cycle, and read commands import no compute kernels."""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp


def test_read_commands_import_no_compute_kernels():
    """Importing them would add about 10% to the time of a read command."""
    script = "import sys, trailhouse.project, trailhouse.engines.duckdb.warehouse, trailhouse.jobs.siebel.history"
    script += "; print(*sorted({'pyarrow.compute', 'numba', 'sqlalchemy'} & set(sys.modules)), end='')"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""


def test_modules_have_no_import_cycle():
    graph = grimp.build_graph("trailhouse", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules  # A cycle raises CycleError.
