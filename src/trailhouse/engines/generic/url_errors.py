"""Errors that SQLAlchemy raises for a URL before it connects."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from trailhouse.core.errors import UsageError


@contextmanager
def translate_engine_errors(error_prefix: str) -> Iterator[None]:
    """Convert the exceptions of `sqlalchemy.create_engine` in the block to `UsageError`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(f"{error_prefix} needs its driver, {error.name}. Install that package.") from None
    except (sa.exc.ArgumentError, ValueError) as error:
        advice = "Check its URL, and that its SQLAlchemy dialect is installed."
        raise UsageError(f"{error_prefix}: {error}. {advice}") from None
