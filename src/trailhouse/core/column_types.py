"""The warehouse's column types, represented as Arrow types, and the rules for widening them."""

import re
from dataclasses import dataclass

import pyarrow as pa

MAX_DIGITS = 38
MAX_FIXED_NOTATION_SCALE = 6  # Above this scale, Arrow may format a decimal in scientific notation.
TEXT = pa.string()
TIMESTAMP = pa.timestamp("us")
TIMESTAMPTZ = pa.timestamp("us", "UTC")

# The first name of a type is valid SQL on every warehouse engine; the others are accepted aliases.
_SQL_NAMES_BY_TYPE = {
    TEXT: ("text", "varchar", "string", "char", "character varying", "character"),
    pa.bool_(): ("boolean", "bool"),
    pa.int16(): ("smallint", "short"),
    pa.int32(): ("integer", "int"),
    pa.int64(): ("bigint", "long"),
    pa.float32(): ("real",),
    pa.float64(): ("double precision", "double", "float"),
    pa.date32(): ("date",),
    pa.time64("us"): ("time",),
    TIMESTAMP: ("timestamp", "datetime"),
    TIMESTAMPTZ: ("timestamptz", "timestamp with time zone"),
    pa.binary(): ("bytea", "blob", "binary"),
}
_TYPES_BY_SQL_NAME = {name: type_ for type_, names in _SQL_NAMES_BY_TYPE.items() for name in names}
_DIGITS_BY_INTEGER_TYPE = {pa.int16(): 5, pa.int32(): 10, pa.int64(): 19}
_TYPE_DECLARATION = r"(?P<name>[a-z ]+?) ?(?:\( ?(?P<size>\d+) ?(?:, ?(?P<scale>\d+) ?)?\))?"


@dataclass(frozen=True)
class ColumnType:
    """The required type of a column. If `widens` is true, `type` is a lower bound that the values may widen."""

    type: pa.DataType
    can_widen: bool = False
    max_length: int | None = None


UNKNOWN = ColumnType(pa.null(), can_widen=True)
ANY_NUMBER = ColumnType(pa.int64(), can_widen=True)


def parse_type(declaration: str) -> ColumnType:
    """Parse a user's type `declaration`, such as `decimal(18,2)`. Raise ValueError if it is invalid."""
    match = re.fullmatch(_TYPE_DECLARATION, " ".join(declaration.lower().split()))
    name, size, scale = match.groups() if match else (None, None, None)
    if name in ("decimal", "numeric"):
        if size is None or not int(scale or 0) <= int(size) <= MAX_DIGITS or int(size) == 0:
            raise ValueError(f"write decimal(digits,scale), such as decimal(18,2), with up to {MAX_DIGITS} digits")
        return ColumnType(pa.decimal128(int(size), int(scale or 0)))
    if name not in _TYPES_BY_SQL_NAME or scale or (size and _TYPES_BY_SQL_NAME[name] != TEXT):
        choices = ", ".join(names[0] for names in _SQL_NAMES_BY_TYPE.values())
        raise ValueError(f"{declaration} is not a type; choose from decimal(digits,scale), varchar(length), {choices}")
    return ColumnType(_TYPES_BY_SQL_NAME[name], max_length=int(size) if size else None)


def format_sql_type(type_: pa.DataType) -> str:
    if pa.types.is_decimal(type_):
        return f"decimal({type_.precision},{type_.scale})"
    return _SQL_NAMES_BY_TYPE[type_][0]


def is_exact_number(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_decimal(type_))


def is_number(type_: pa.DataType) -> bool:
    return is_exact_number(type_) or bool(pa.types.is_floating(type_))


def is_date_or_timestamp(type_: pa.DataType) -> bool:
    return bool(pa.types.is_date(type_) or pa.types.is_timestamp(type_))


def get_digit_counts(type_: pa.DataType) -> tuple[int, int]:
    """Return the number of digits before and after the decimal point of the integer or decimal `type_`."""
    if pa.types.is_decimal(type_):
        return type_.precision - type_.scale, type_.scale
    return _DIGITS_BY_INTEGER_TYPE[type_], 0


def choose_decimal_type(integer_digits: int, scale: int) -> pa.DataType:
    """Return a decimal type of precision 18 or 38 that holds the given digits, or TEXT if neither does."""
    if integer_digits + scale > MAX_DIGITS:
        return TEXT
    return pa.decimal128(18 if integer_digits + scale <= 18 else MAX_DIGITS, scale)


def to_warehouse_type(type_: pa.DataType) -> pa.DataType:
    """Return the warehouse type for any Arrow `type_`. A type with no equivalent is stored as text."""
    if pa.types.is_dictionary(type_):
        return to_warehouse_type(type_.value_type)
    if type_ in _SQL_NAMES_BY_TYPE:
        return type_
    if pa.types.is_integer(type_):
        return pa.decimal128(20, 0) if type_ == pa.uint64() else pa.int64()
    if pa.types.is_decimal(type_):
        is_supported = 0 <= type_.scale <= type_.precision <= MAX_DIGITS
        return pa.decimal128(type_.precision, type_.scale) if is_supported else TEXT
    if pa.types.is_timestamp(type_):
        return TIMESTAMPTZ if type_.tz else TIMESTAMP
    types_by_predicate = {
        pa.types.is_floating: pa.float32(),
        pa.types.is_date: pa.date32(),
        pa.types.is_time: pa.time64("us"),
        pa.types.is_large_binary: pa.binary(),
        pa.types.is_binary_view: pa.binary(),
        pa.types.is_fixed_size_binary: pa.binary(),
    }
    return next((stored_type for predicate, stored_type in types_by_predicate.items() if predicate(type_)), TEXT)


def widen_type(stored_type: pa.DataType, new_type: pa.DataType) -> pa.DataType | None:
    """Return a type that holds the values of both `stored_type` and `new_type`, or None if they are incompatible."""
    if stored_type == new_type or pa.types.is_null(new_type):
        return stored_type
    if pa.types.is_null(stored_type):
        return new_type
    if is_exact_number(stored_type) and is_exact_number(new_type):
        return _widen_exact_number(stored_type, new_type)
    if pa.types.is_floating(stored_type) and pa.types.is_floating(new_type):
        return pa.float64()
    if {stored_type, new_type} == {pa.date32(), TIMESTAMP}:
        return TIMESTAMP
    return None


def _widen_exact_number(stored_type: pa.DataType, new_type: pa.DataType) -> pa.DataType:
    stored_digits, stored_scale = get_digit_counts(stored_type)
    new_digits, new_scale = get_digit_counts(new_type)
    fits_stored_type = new_digits <= stored_digits and new_scale <= stored_scale
    if pa.types.is_integer(stored_type) and pa.types.is_integer(new_type):
        return stored_type if fits_stored_type else new_type
    if pa.types.is_decimal(stored_type) and fits_stored_type:
        return stored_type
    return choose_decimal_type(max(stored_digits, new_digits), max(stored_scale, new_scale))
