"""Tests of the CSV reader, including dialect and header detection."""

import csv
import io
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.files.support import patch_chunk_size, read_content
from trailhouse.core.errors import SourceError
from trailhouse.files.formats import delimited, framing

PLAIN = "Order ID,Name,Amount\n1,Zoë,1.50\n2,Bo,20.25\n3,Al,3.00\n"
ROWS = [(1, "Zoë", Decimal("1.5")), (2, "Bo", Decimal("20.25")), (3, "Al", Decimal(3))]
CONTENT_BY_DIALECT = {
    "plain": PLAIN,
    "windows": PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "mixed line endings": PLAIN.replace("\n", "\r\n", 2),
    "no final newline": PLAIN.rstrip(),
    "dos eof marker": PLAIN + "\x1a",
    "utf-8 with bom": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "utf-16 without bom": PLAIN.encode("utf-16-le"),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "excel hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN.splitlines()),
    "spaces after delimiters": PLAIN.replace(",", ", "),
    "title": "Sales, by order\n\n" + PLAIN,
    "title from a spreadsheet": "Sales,,\n,,\n" + PLAIN,
    "export details": "Exported by,ann\nOn,2024-03-04\n\n" + PLAIN,
    "empty rows": PLAIN.replace("\n2", "\n\n  \n,,\n2") + ",,\n\n",
    "trailing delimiters": PLAIN.replace("\n", ",\n"),
    "trailing delimiters but in the header": PLAIN.replace("0\n", "0,\n").replace("5\n", "5,\n"),
    "trailing delimiter in the header alone": PLAIN.replace("\n", ",\n", 1),
    "empty columns on both sides": "".join(f",{line},,\n" for line in PLAIN.splitlines()),
    "concatenated exports": PLAIN.replace("\n2", "\n\ufeffOrder ID,Name,Amount\n2"),
    "underlined header": PLAIN.replace("\n1", "\n--------,----,------\n1"),
    "capitals and spaces in names": PLAIN.replace("Name,", "NAME ,"),
}


@pytest.mark.parametrize("content", CONTENT_BY_DIALECT.values(), ids=CONTENT_BY_DIALECT)
def test_dialects_give_same_rows(content):
    result = read_content(content)
    assert (result.names, result.rows, result.rejects) == (["order_id", "name", "amount"], ROWS, [])


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (PLAIN.encode("cp1252"), "line 2: the byte 0xEB.*encoding", {"encoding": "cp1252"}),
        (PLAIN.replace("Name", "Näme").encode("cp1252"), "line 1: the byte 0xE4", {"encoding": "cp1252"}),
        (PLAIN.split("\n", 1)[1], "line 1.*header", {"header": False}),
        (PLAIN.replace("\n1", "\nno.,,EUR\n1"), "line 2.*header", {"header": 2}),
    ],
)
def test_ambiguity_error_names_option(content, message, options):
    with pytest.raises(SourceError, match=message):
        read_content(content)
    assert read_content(content, **options).rows == ROWS


@pytest.mark.parametrize(
    ("content", "names", "record_count"),
    [
        ("a,b\nx,y,z\n4,5\n6,7\n", ["a", "b"], 3),
        ("name,city\nAnn,Leeds\nBo,Lyon,extra\n5,Cork\n", ["name", "city"], 3),
        ("name,,city\nAnn,x,Leeds\nBo,y,1\n", ["name", "column_2", "city"], 2),
        ("a,\nx,y\nz,w\n", ["a", "column_2"], 2),
        (",a\n0,x\n1,z\n", ["column_1", "a"], 2),
        ("\n" * 100 + "a,b\n1,2\n", ["a", "b"], 1),
        ("Who,,What,\nid,name,price,count\n1,x,2,3\n", ["id", "name", "price", "count"], 1),
    ],
    ids=range(7),
)
def test_does_not_mistake_record_for_title(content, names, record_count):
    result = read_content(content)
    assert (result.names, len(result.rows) + len(result.rejects)) == (names, record_count)


@pytest.mark.parametrize(
    "preamble", ["Exported by,ann\nFrom,crm\n\n", "# made today\n# by Lee, Ann\n\n", "\n# Ann\n# a, b\n"]
)
def test_full_width_title_is_ambiguous(preamble):
    content = preamble + "name,count\nx,1\ny,2\n"
    with pytest.raises(SourceError, match=r"line 4.*skip"):
        read_content(content)
    assert read_content(content, skip=3).rows == [("x", 1), ("y", 2)]


def test_rejects_every_line_with_unterminated_quote():
    result = read_content("a,b,c\n1,2,3\n" + 'x",y,"z\n' * 30_000)
    assert (result.rows, len(result.rejects)) == ([(1, 2, 3)], 30_000)


def test_options_override_detection():
    content = ("\ufeffa,b\nc,d\n" + PLAIN.replace(",", "~").replace("Bo", "'Bo'") + "end\n3 rows\n").encode("utf-16-le")
    assert read_content(content, encoding="utf-16-le", skip=2, delimiter="~", quote="'", footer=2).rows == ROWS
    assert read_content('a,b\n"x,y"\n', quote="none").rows == [('"x', 'y"')]


def test_columns_option_names_headerless_file():
    result = read_content("1,x\n2,y\n", header=False, columns={"id": "text", "name": "text"})
    assert (result.names, result.rows) == (["id", "name"], [("1", "x"), ("2", "y")])


@pytest.mark.parametrize(
    ("content", "stored_types"),
    [
        ("Ann,Leeds\nBo,Lyon\nAl,Leeds\n", None),
        ("Ann,ann@example.com\nBo,\n", None),
        ("AB-12,Ann\nCD-34,Bo\n", None),
        ("Ann,Leeds\nBo,Lyon\n", {"name": "text", "city": "text"}),
    ],
    ids=range(4),
)
def test_record_like_text_header_is_ambiguous(content, stored_types):
    with pytest.raises(SourceError, match=r"line 1.*may be data"):
        read_content(content, stored_types=stored_types)
    assert len(read_content(content, stored_types=stored_types, header=False).rows) == content.count("\n")


def test_notes_unconfirmed_header():
    assert "took line 1 as the header" in read_content("name,city\nAnn,Leeds\n").notes[0]
    assert (
        read_content("name,city\nAnn,Leeds\n", stored_types={"name": "text", "city": "text"}).notes
        == read_content(PLAIN).notes
        == ()
    )


def test_keeps_unnamed_column_with_values():
    result = read_content("a,b,\n1,2,\n3,4,x\n")
    assert (result.names, result.rows) == (["a", "b", "column_3"], [(1, 2, None), (3, 4, "x")])
    assert read_content("a,b,\n1,2,5\n", stored_types=dict.fromkeys(["a", "b", "column_3"], "bigint")).rows == [
        (1, 2, 5)
    ]


def test_preserves_spaces_in_text():
    assert read_content("a,b\n 1 , x \n2, \n").rows == [(1, " x "), (2, " ")]


def test_does_not_split_single_column():
    assert read_content("name\nAnn\nLee, Bo\nAl\n").rows == [("Ann",), ("Lee, Bo",), ("Al",)]


def test_rejects_totals_row():
    content = PLAIN + "Total,,24.75\n"
    assert (read_content(content).rows, read_content(content).rejected_records) == (ROWS, [(5, "Total,,24.75")])
    assert (read_content(content, footer=1).rows, read_content(content, footer=1).rejects) == (ROWS, [])
    assert read_content(content, footer=0).rows[-1] == ("Total", None, Decimal("24.75"))


@pytest.mark.parametrize("chunk_size", [3, 7, 1 << 20])
def test_stray_quote_rejects_only_its_line(chunk_size):
    with patch_chunk_size(chunk_size):
        result = read_content('id,text\n1,"open\n2,"two\nlines"\n3,12" box\n4,"a"b\n5\n6,ok\n7,"cut')
    assert result.rows == [(2, "two\nlines"), (3, '12" box'), (6, "ok")]
    assert result.rejected_records == [(2, '1,"open'), (6, '4,"a"b'), (7, "5"), (9, '7,"cut')]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n , \n", "is empty"),
        (",".join(f"c{n}" for n in range(1501)), "1,501 columns, over the limit of 1,500"),
        (b"\x7fELF\x02\x01\x01\x00\x00\n", "not a supported text file"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "Save it as .xlsx"),
    ],
    ids=range(5),
)
def test_refuses_non_tabular_content(content, message):
    with pytest.raises(SourceError, match=message):
        read_content(content)


def test_refuses_oversized_record(monkeypatch):
    monkeypatch.setattr(framing, "MAX_RECORD_BYTES", 64)
    with patch_chunk_size(16):
        with pytest.raises(SourceError, match="line 3: this line is over the limit"):
            read_content("a,b\n1,2\n3," + "x" * 64 + "\n")
        unterminated = 'a,b\n1,2\n3,"\n' + "4,5\n" * 60
        with pytest.raises(SourceError, match="line 3: this record is over the limit"):
            read_content(unterminated + '6,7"\n')
        result = read_content(unterminated + '6,"7"\n')
    assert (len(result.rows), result.rejected_records) == (62, [(3, '3,"')])


def test_bounds_batch_cells_for_short_lines(monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_CELLS", 6)
    result = read_content(PLAIN + "x\n" * 3 + "Total,,24.75\n\n\n")
    assert (result.rows, [position for position, _ in result.rejected_records]) == (ROWS, [5, 6, 7, 8])


TEXTS = st.text(st.sampled_from(list('ab1 ,;\t|"\r\n\0\\é😀\ufeff')), max_size=6)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(TEXTS, TEXTS, TEXTS), max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 60),
)
@example([("\ufeffa", "", "")], ",", csv.QUOTE_MINIMAL, 60)
def test_round_trips_csv_module_output(rows, delimiter, quoting, chunk_size):
    rows = [(first, "k", *rest) for first, *rest in rows]
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter, quoting=quoting).writerows([("w", "x", "y", "z"), *rows])
    with patch_chunk_size(chunk_size):
        result = read_content(content.getvalue(), columns=dict.fromkeys("wxyz", "text"))
    empty = "" if quoting == csv.QUOTE_ALL else None
    assert (result.rows, result.rejects) == ([tuple(value or empty for value in row) for row in rows], [])


def test_two_consistent_delimiters_are_ambiguous():
    content = "Name;Amount, EUR\nAnn;1,5\nBo;2,5\n"
    with pytest.raises(SourceError, match="both ',' and ';'"):
        read_content(content)
    assert read_content(content, delimiter=";").rows == [("Ann", Decimal("1.5")), ("Bo", Decimal("2.5"))]
