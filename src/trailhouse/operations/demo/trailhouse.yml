# A sample project. All of its data is invented.
warehouse: warehouse.duckdb    # or postgresql://user@host/db

sources:
  crm: sqlite:///crm.db        # any SQLAlchemy URL; ${NAME} reads the environment
  campus: sqlite:///campus.db
  bw: sqlite:///bw.db

jobs:
  trail:                       # the job's name is its table's name
    kind: siebel
    source: crm                # or  files: exports/audit_*.csv
    table: S_AUDIT_ITEM

  enrolments:
    kind: audit                # follows PS_AUDIT_STDNT_ENRL, which trailhouse triggers made
    source: campus
    table: PS_STDNT_ENRL       # its unique index is the key

  classes:
    kind: checksum             # for a table with no stamp and no triggers
    source: campus
    table: PS_CLASS_TBL

  programs:
    kind: timestamp
    source: campus
    table: PS_ACAD_PROG
    cursor: LASTUPDDTTM

  sales:
    kind: file
    files: inbox/sales_*.csv
    key: [order_id]            # without a key, a file's new upload replaces its earlier one
    columns: {amount: "decimal(18,2)"}

  orders:
    kind: openhub              # SAP BW deltas, each record applied once and in order
    source: bw
    table: /BIC/OHZORDERS
    key: [DOC_NUMBER, ITEM]
    key_figures: [QUANTITY, NET_VALUE]
    columns: {SHIP_DATE: date}
