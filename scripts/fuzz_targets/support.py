"""The input generators and the assertion that all fuzz targets share."""

_CHARACTERS = "abZ019 ,;\t|\"'\r\n\\*{}[]:-.é😀\0\ufeff\x1a\x1f\u2028"
TEXT_TOKENS = [*_CHARACTERS, '""', "\r\n", "Total", "---", "sep=", "2024-03-04"]
NUMBER_TOKENS = [*"0001259.,-+ eE()_x'/−", "000", "9" * 9, "9223372036854775807", "e-3", "inf"]


def generate_text(rng, tokens=TEXT_TOKENS, max_tokens=5):
    return "".join(rng.choices(tokens, k=rng.randint(0, max_tokens)))


def mutate_content(rng, content, tokens=TEXT_TOKENS):
    """Return the str or bytes `content` after one to three deletions, insertions of `tokens`, or duplications."""
    empty_tokens = [content[:0]] * (len(tokens) // 4)
    for _ in range(rng.randint(1, 3)):
        offset = rng.randint(0, len(content))
        insertion = rng.choice([*tokens, content[offset : offset + 9], *empty_tokens])
        deleted_length = rng.choice([0, 0, 1, 1, 4])
        content = content[:offset] + insertion + content[offset + deleted_length :]
    return content


def assert_equal(actual, expected, *inputs):
    """Assert that `actual` equals `expected`. The failure message also shows `inputs`."""
    assert actual == expected, f"inputs: {inputs!r}\nactual: {actual!r}\nexpected: {expected!r}"
