"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
MANUAL_PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]


def read_page(name):
    return (REPOSITORY_ROOT / "docs" / name).read_text("utf-8")


def extract_examples(page):
    """Return the language and the text of each fenced code block, in order."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def extract_code_blocks(page, language):
    return [text for block_language, text in extract_examples(page) if block_language == language]
