"""The `demo` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import trailhouse
from trailhouse.cli.report_output import print_report
from trailhouse.cli.row_output import output_rows
from trailhouse.cli.run_output import print_run
from trailhouse.cli.terminal import quote_shell_argument, show_progress

_TRAIL_HISTORY_COLUMNS = ("operation_dt", "operation_cd", "user_id", "field_name", "old_value", "new_value")
_ROW_HISTORY_COLUMNS = ("audit_sid", "changed_by", "operation", "field_name", "old_value", "new_value")


def run_demo(
    directory: Annotated[Path, Argument(metavar="DIR", help="A new or empty directory.")] = Path("trailhouse-demo"),
) -> None:
    """Write a sample project, run it and show the result."""
    with show_progress() as progress:
        demo = trailhouse.demo(directory, progress=progress)
    print(f"The sample project is in {directory}. Its data is synthetic, and a few records are deliberately invalid.\n")
    print_run(demo.run)

    print(f"\nField history of opportunity {demo.record_id}:\n")
    output_rows(demo.project.history("trail", demo.record_id), "table", table_columns=_TRAIL_HISTORY_COLUMNS)
    print("\nDays in each stage, and the stages that followed:\n")
    print_report(demo.project.report("stages", "trail"), "stages")

    if demo.next_day_run:
        print("\nAfter one day of changes in the campus database, and a second request from BW:\n")
        print_run(demo.next_day_run)
    print(f"\nField history of enrollment {' '.join(demo.enrollment_key)}:\n")
    output_rows(demo.project.history("enrolments", *demo.enrollment_key), "table", table_columns=_ROW_HISTORY_COLUMNS)

    print(f"\nThe consumer reporting has pulled {demo.pulled_delta.count:,} changes of orders into reporting.duckdb.")
    print(f"""
Try next:

  cd {quote_shell_argument(directory)}
  trailhouse history trail {demo.record_id} --as-of {demo.as_of}
  trailhouse history enrolments {demo.enrollment_key[0]}
  trailhouse feed pull orders --mode latest
  trailhouse verify
  trailhouse report stalled
  trailhouse rejects
  trailhouse sql "SELECT new_value AS stage, count(*) FROM trail WHERE field_name = 'Sales Stage' GROUP BY 1"
  trailhouse decode --text "2*C19*STATUS_CD2*N13*Won2*O14*Open"
  trailhouse run
  trailhouse loads""")
