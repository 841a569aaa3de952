"""The fuzz targets of value conversion, type inference, SAP's formats and Siebel's logs."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa

import trailhouse
from fuzz_targets.support import NUMBER_TOKENS, assert_equal, generate_text, mutate_content
from tests.files.support import read_content
from trailhouse.conversion.casts import ConversionTarget, convert_column
from trailhouse.conversion.datetimes import DateParseOptions
from trailhouse.conversion.plan import plan_conversion
from trailhouse.conversion.record_stream import RecordStream, add_position_column
from trailhouse.core import column_types
from trailhouse.jobs.openhub import sap_formats, sort_keys
from trailhouse.siebel.encoder import encode_log
from trailhouse.state.delta_log import ColumnRoles

_TIME_TOKENS = [*"0123569-:. T/Z+,", "24", "60", "00", "PM", "+02:00", "Feb"]
_LOG_TOKENS = [*"0129*CNOJé😀", "9" * 12]
_SEPARATED_DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%d-%b-%Y", "%B %d, %Y"]
_DATE_FORMATS = [*_SEPARATED_DATE_FORMATS, "%Y%m%d"]
_TIME_FORMATS = [" %H:%M:%S", "T%H:%M:%S.%f", " %I:%M:%S %p", " %H:%M:%S%z", "T%H:%M:%SZ"]
_EXACT_TYPES = ["smallint", "bigint", "decimal(4,2)", "decimal(2,2)", "decimal(18,3)", "decimal(38,0)", "decimal(38,9)"]
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d([.Z+-]|$)")
_NEGATIVE_NUMBER = re.compile(r"^ *[-−(]|- *$")


def _convert_and_check(texts, target):
    """Return `texts` converted to `target`. Assert that each converts to the same value alone as in the batch."""
    batch_values, _ = convert_column(pa.array([*texts, "x"]), target)  # The invalid value disables every fast path.
    for index, text in enumerate(texts):
        single_values, errors = convert_column(pa.array([text]), target)
        value = single_values[0]
        if str(value) != "nan":
            assert value.equals(batch_values[index]), (text, target, value, batch_values[index])
        is_invalid = bool(text.strip()) and not value.is_valid
        assert_equal(errors is not None, is_invalid, text, target)
    return batch_values[:-1]


def _format_number(rng, number, decimal_separator):
    """Return `number` in a random notation."""
    text = format(abs(number), rng.choice(["f", ",f", "e"]))
    if decimal_separator == ",":
        text = text.translate(str.maketrans(".,", ",."))
    if number < 0:
        text = rng.choice(["-{}", "({})", "{}-"]).format(text)
    return text


def _generate_timestamp(rng):
    return datetime(1000, 1, 2, tzinfo=UTC) + timedelta(seconds=rng.randrange(8990 * 365 * 86_400))


def _generate_mutated_timestamp(rng, date_format):
    text = _generate_timestamp(rng).strftime(date_format + rng.choice(_TIME_FORMATS))
    return mutate_content(rng, text, _TIME_TOKENS)


def fuzz_numbers(rng):
    """A number converts if and only if the type represents it exactly, and no conversion changes any digits."""
    data_type = column_types.parse_type(rng.choice(_EXACT_TYPES)).type
    separator = rng.choice("..,")
    target = ConversionTarget(data_type, decimal_separator=separator)
    integer_digits, scale = column_types.get_digit_counts(data_type)
    limit = 2 ** (data_type.bit_width - 1) if pa.types.is_integer(data_type) else 10**integer_digits

    numbers = [Decimal(rng.randint(-(10 ** rng.randint(1, 21)), 10**5)).scaleb(-rng.randint(0, 4)) for _ in range(4)]
    expected = [number if abs(number) < limit and number == round(number, scale) else None for number in numbers]
    texts = [_format_number(rng, number, separator) for number in numbers]
    assert_equal(_convert_and_check(texts, target).to_pylist(), expected, texts, target)

    texts = [generate_text(rng, NUMBER_TOKENS) for _ in range(6)]
    _convert_and_check(texts, ConversionTarget(pa.float64(), decimal_separator=separator))
    for text, value in zip(texts, _convert_and_check(texts, target).to_pylist(), strict=True):
        if value is not None:
            digits = re.sub(rf"[^\deE{separator}+-]", "", text).replace(",", ".").strip("+-")
            sign = -1 if _NEGATIVE_NUMBER.search(text) else 1
            assert_equal(value, sign * Decimal(digits), text, target)


def fuzz_timestamps(rng):
    """Valid text converts as with `strptime`, and mutated text as with `fromisoformat` where both accept it."""
    data_type = rng.choice([column_types.TIMESTAMP, column_types.TIMESTAMPTZ])
    target = ConversionTarget(data_type, date_options=DateParseOptions(order="day first"))

    formats = [rng.choice(_SEPARATED_DATE_FORMATS) + rng.choice(_TIME_FORMATS), *rng.choices(_DATE_FORMATS, k=2)]
    texts = [_generate_timestamp(rng).strftime(pattern) for pattern in formats]
    expected = [
        datetime.strptime(text, pattern).replace(tzinfo=None) for text, pattern in zip(texts, formats, strict=True)
    ]
    assert_equal(_convert_and_check(texts, target).view(column_types.TIMESTAMP).to_pylist(), expected, texts)

    texts = [_generate_mutated_timestamp(rng, "%Y-%m-%d") for _ in range(6)]
    _convert_and_check([text[:10] for text in texts], ConversionTarget(pa.date32()))
    _convert_and_check([text[11:] for text in texts], ConversionTarget(pa.time64("us")))
    for text, value in zip(texts, _convert_and_check(texts, target).view(column_types.TIMESTAMP), strict=True):
        if value.is_valid and _ISO_TIMESTAMP.match(text):
            with suppress(ValueError, OverflowError):
                parsed = datetime.fromisoformat(text)
                utc_offset = parsed.utcoffset() or timedelta()
                assert_equal(value.as_py(), parsed.replace(tzinfo=None) - utc_offset, text)


def fuzz_type_inference(rng):
    """The inferred type of a column represents every one of its values."""
    generators = [
        lambda: generate_text(rng, NUMBER_TOKENS, max_tokens=3),
        lambda: _format_number(rng, Decimal(rng.randint(-(10**20), 10**9)).scaleb(rng.randint(-25, 9)), "."),
        lambda: _generate_mutated_timestamp(rng, rng.choice(_DATE_FORMATS)),
        lambda: generate_text(rng, ["10:", "1:", "00", "05", ".5", " PM", "true"], max_tokens=3),
    ]
    generate_value = rng.choice(generators)
    content = "n|v\n" + "".join(f"1|{generate_value()}\n" for _ in range(rng.randint(1, 3)))
    assert_equal(read_content(content, header=True, delimiter="|").rejects, [], content)


def _generate_optional_date(rng):
    first_of_month = _generate_timestamp(rng).date().replace(day=1, year=rng.choice([1999, 2025, 9999]))
    return rng.choice([first_of_month, None])


def _format_sap_amount(rng, amount):
    """Return `amount` with a trailing sign, and possibly with leading zeros."""
    width = rng.choice([1, 15])
    sign = "-" if amount < 0 else rng.choice(["", " "])
    return f"{abs(amount):0{width}f}{sign}"


def fuzz_sap_formats(rng):
    """Dates and amounts in SAP's internal format convert exactly, and sort keys order numbers numerically."""
    row_count = rng.randint(1, 5)
    dates = [_generate_optional_date(rng) for _ in range(row_count)]
    amounts = [Decimal(rng.randint(-(10**9), 10**9)).scaleb(-2) for _ in range(row_count)]
    columns = {
        "due": [f"{date:%Y%m%d}" if date else "00000000" for date in dates],
        "amount": [_format_sap_amount(rng, amount) for amount in amounts],
        "other": [generate_text(rng, [*"0012-", "20250131", "00000000"], max_tokens=2) for _ in range(row_count)],
    }
    batches = add_position_column([pa.record_batch(columns)], list(columns))
    types = dict.fromkeys(columns, column_types.UNKNOWN)
    stream = RecordStream("hub", types, {name: name for name in columns}, batches)
    with (
        sap_formats.respelled(stream, {}, None, ColumnRoles([], [], ["amount"])) as normalized_stream,
        plan_conversion(normalized_stream, {}, None) as plan,
    ):
        [converted] = map(plan.convert_batch, plan.batches)
    assert_equal(converted.rows["due"].to_pylist(), dates, columns)
    assert_equal(converted.rows["amount"].to_pylist(), amounts, columns)
    assert_equal(converted.errors, {}, columns)

    texts = [generate_text(rng, "0019", max_tokens=30) + rng.choice(["0", "5", "1.5", "1.25"]) for _ in range(6)]
    keys = sort_keys.sortable_values(pa.array(texts), DateParseOptions()).to_pylist()
    keys_by_text = dict(zip(texts, keys, strict=True))
    assert_equal(sorted(texts, key=keys_by_text.get), sorted(texts, key=Decimal))


def fuzz_siebel_logs(rng):
    """Encoding and decoding round-trip. A mutated log raises `LogError`, or contains every decoded name and value."""
    changes = [
        trailhouse.FieldChange(f"F{index}", generate_text(rng) or None, generate_text(rng) or None, kind)
        for kind in ("column", "joined")
        for index in range(rng.choice([1, 2, 12]))
    ]
    assert_equal(trailhouse.decode(encode_log(changes)), changes)

    length_unit = rng.choice(["characters", "utf-16", "utf-8"])
    log = mutate_content(rng, encode_log(changes[:3], length_unit), _LOG_TOKENS)
    with suppress(trailhouse.LogError):
        for change in trailhouse.decode(log):
            for value in (change.field_name, change.old_value, change.new_value):
                assert not value or f"*{value}" in log, (value, log)
