import pytest

from trailhouse import UsageError
from trailhouse.jobs.siebel.dataset.jdbc import build_jdbc_connection


@pytest.mark.parametrize(
    ("url", "jdbc", "options"),
    [
        (
            "postgresql://{}@h/my crm?sslmode=verify-full",
            "jdbc:postgresql://h:5432/my%20crm",
            {"sslmode": "verify-full"},
        ),
        ("postgresql+pg8000://{}@[::1]:6/crm", "jdbc:postgresql://[::1]:6/crm", {}),
        ("mariadb+pymysql://{}@h/crm", "jdbc:mysql://h:3306/crm", {"useCursorFetch": "true"}),
        ("oracle+oracledb://{}@h/?service_name=crm.corp", "jdbc:oracle:thin:@//h:1521/crm.corp", {}),
        ("oracle://{}@h:1522/SID", "jdbc:oracle:thin:@h:1522:SID", {}),
        ("oracle://{}@alias", "jdbc:oracle:thin:@alias", {}),
        (
            "mssql+pyodbc://{}@h/crm?driver=ODBC&TrustServerCertificate=yes",
            "jdbc:sqlserver://h:1433",
            {"databaseName": "crm", "trustServerCertificate": "true"},
        ),
        (r"mssql://{}@h\live/crm", r"jdbc:sqlserver://h\live", {"databaseName": "crm"}),
        ("db2+ibm_db://{}@h/crm", "jdbc:db2://h:50000/crm", {}),
    ],
)
def test_a_url_becomes_one_without_its_password(url, jdbc, options):
    found, properties = build_jdbc_connection("crm", url.format("ann:p%40ss"), None)
    assert found == jdbc
    assert properties.items() >= {"user": "ann", "password": "p@ss", **options}.items()
    assert properties["driver"].endswith("Driver")


@pytest.mark.parametrize("url", ["mysql://ann:pw@h/crm?ssl_ca=ca.pem", "postgresql://ann:pw@/crm"])
def test_what_jdbc_would_not_know_is_never_dropped(url):
    with pytest.raises(UsageError, match="Give that URL in the job's jdbc"):
        build_jdbc_connection("crm", url, None)
    found, properties = build_jdbc_connection("crm", url, "jdbc:mine")
    assert (found, properties["password"]) == ("jdbc:mine", "pw")
