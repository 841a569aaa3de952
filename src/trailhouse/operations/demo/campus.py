"""A synthetic college's classes, academic programs and enrollments, in tables modeled on PeopleSoft's."""

import random
from datetime import datetime, timedelta
from pathlib import Path

from trailhouse.operations.demo.database import create_sqlite_database, insert_rows, open_sqlite_transaction

_TERM = "2261"
# The enrollment whose history the demo shows.
ENROLLMENT_KEY = ("S0001", _TERM, "1001")

_STUDENT_COUNT = 300
_CLASSES_PER_STUDENT = 4
_SUBJECTS = {"BIO": "Biology", "CHEM": "Chemistry", "ECON": "Economics", "HIST": "History", "MATH": "Mathematics"}
_TITLE_PREFIX_BY_LEVEL = {"101": "Introduction to", "210": "Methods in", "340": "Topics in", "490": "Seminar in"}
_REGISTRATION_START = datetime(2025, 8, 4, 8)

# PeopleSoft tables have a unique index instead of a primary key, and store empty text as one space.
_CREATE_TABLES_SQL = """
    CREATE TABLE PS_CLASS_TBL (
        STRM VARCHAR(4) NOT NULL, CLASS_NBR INTEGER NOT NULL, SUBJECT VARCHAR(8) NOT NULL,
        CATALOG_NBR VARCHAR(10) NOT NULL, DESCR VARCHAR(30) NOT NULL, ENRL_CAP INTEGER NOT NULL
    );
    CREATE UNIQUE INDEX PS0CLASS_TBL ON PS_CLASS_TBL (STRM, CLASS_NBR);
    CREATE TABLE PS_ACAD_PROG (
        EMPLID VARCHAR(11) NOT NULL, EFFDT DATE NOT NULL, EFFSEQ INTEGER NOT NULL, ACAD_PROG VARCHAR(5) NOT NULL,
        PROG_STATUS VARCHAR(4) NOT NULL, LASTUPDDTTM TIMESTAMP
    );
    CREATE UNIQUE INDEX PS0ACAD_PROG ON PS_ACAD_PROG (EMPLID, EFFDT, EFFSEQ);
    CREATE TABLE PS_STDNT_ENRL (
        EMPLID VARCHAR(11) NOT NULL, STRM VARCHAR(4) NOT NULL, CLASS_NBR INTEGER NOT NULL,
        STDNT_ENRL_STATUS VARCHAR(2) NOT NULL, UNT_TAKEN DECIMAL(5,2) NOT NULL, CRSE_GRADE_OFF VARCHAR(3) NOT NULL
    );
    CREATE UNIQUE INDEX PS0STDNT_ENRL ON PS_STDNT_ENRL (EMPLID, STRM, CLASS_NBR);
"""
# The last update of PS_ACAD_PROG has a timestamp that is months old, to simulate a transaction that committed late.
_DAILY_CHANGES_BY_USER = {
    "REGISTRAR": """
        UPDATE PS_CLASS_TBL SET ENRL_CAP = ENRL_CAP + 15 WHERE SUBJECT = 'MATH';
        DELETE FROM PS_CLASS_TBL WHERE CLASS_NBR = 1020;
        DELETE FROM PS_STDNT_ENRL WHERE CLASS_NBR = 1020;
        INSERT INTO PS_ACAD_PROG VALUES ('S0002', '2025-12-01', 1, 'ECON', 'LA', '2025-12-01 09:30:00');
        DELETE FROM PS_ACAD_PROG WHERE EMPLID = 'S0003';
        UPDATE PS_ACAD_PROG SET PROG_STATUS = 'DC', LASTUPDDTTM = '2025-08-05 16:00:00' WHERE EMPLID = 'S0004'
    """,
    "FACULTY01": """
        UPDATE PS_STDNT_ENRL SET CRSE_GRADE_OFF = substr('ABBC', 1 + substr(EMPLID, 2) % 4, 1) WHERE CLASS_NBR = 1001
    """,
}


def write_campus_database(path: Path) -> None:
    rng = random.Random(8)
    courses = [(subject, level) for subject in _SUBJECTS for level in _TITLE_PREFIX_BY_LEVEL]
    class_rows = []
    for class_number, (subject, level) in enumerate(courses, 1001):
        title = f"{_TITLE_PREFIX_BY_LEVEL[level]} {_SUBJECTS[subject]}"
        capacity = rng.choice([80, 90, 120])
        class_rows.append((_TERM, class_number, subject, level, title, capacity))

    program_rows = []
    enrollment_rows = []
    for student_number in range(1, _STUDENT_COUNT + 1):
        student_id = f"S{student_number:04}"
        updated_at = _REGISTRATION_START + timedelta(minutes=rng.randrange(30 * 24 * 60))
        program_rows.append((student_id, "2025-09-01", 1, rng.choice(list(_SUBJECTS)), "AC", str(updated_at)))
        if student_number == 1:  # This student's classes must include the one in ENROLLMENT_KEY.
            student_classes = class_rows[:_CLASSES_PER_STUDENT]
        else:
            student_classes = rng.sample(class_rows, _CLASSES_PER_STUDENT)
        for _, class_number, *_ in student_classes:
            units = rng.choice([1.5, 3, 4])
            enrollment_rows.append((student_id, _TERM, class_number, "E", units, " "))

    with create_sqlite_database(path) as connection:
        connection.executescript(_CREATE_TABLES_SQL)
        insert_rows(connection, "PS_CLASS_TBL", class_rows)
        insert_rows(connection, "PS_ACAD_PROG", program_rows)
        insert_rows(connection, "PS_STDNT_ENRL", enrollment_rows)


def apply_daily_changes(path: Path) -> None:
    """Apply one day of changes to the database at `path`, whose audit triggers must be installed."""
    with open_sqlite_transaction(path) as connection:
        for user, statements in _DAILY_CHANGES_BY_USER.items():
            for statement in statements.split(";"):
                connection.execute(statement)
            # SQLite has no session user that a trigger could record.
            connection.execute("UPDATE PS_AUDIT_STDNT_ENRL SET AUDIT_OPRID = ? WHERE AUDIT_OPRID IS NULL", [user])
