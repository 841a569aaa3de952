from datetime import date, datetime
from decimal import Decimal

import pytest

from trailhouse.warehouse.key_matcher import KeyMatcher


@pytest.mark.parametrize(
    ("value", "matching_texts", "other_texts"),
    [
        (17, ["17", " 017 ", "+17", "17.0", "17,00"], ["170", "1.7", "-17", "17.5", ""]),
        (Decimal("-1234.50"), ["-1234.5", "1.234,50-", "(1,234.5)"], ["1234.5", "-1234.55", "-1234"]),
        (10**37 + 1, [str(10**37 + 1)], [str(10**37)]),
        (date(2025, 1, 3), ["2025-01-03", "20250103", "3.1.2025", "01/03/25", "03-JAN-25"], ["2025-01-30", "4.1.25"]),
        (datetime(2025, 1, 31, 10), ["2025-01-31T10:00:00", "31.01.2025 10:00"], ["2025-01-30 10:00"]),
        ("a.b, c", ["a.b, c"], ["axb, c", "a.b", "A.B, C", "a.b, cd"]),
        (None, ["NULL"], ["0"]),
    ],
)
def test_matches_key_in_any_text_format(value, matching_texts, other_texts):
    matcher = KeyMatcher([["other"], ["k", value]])
    for text in matching_texts:
        assert matcher.matches_key_prefix(f"k, {text}"), text
        assert matcher.matches_key_prefix(f"k, {text}, more"), text
        assert matcher.occurs_in(f"x;{text};\nk"), text
        assert not matcher.occurs_in(f"x;{text};kk"), text
    for text in other_texts:
        assert not matcher.matches_key_prefix(f"k, {text}"), text
