"""The feed's errors."""

from trailhouse.core.errors import TrailhouseError, UsageError


class UnknownToken(UsageError):
    """The token belongs to no consumer, or has been revoked."""

    def __init__(
        self, message: str = "The token is wrong or revoked. Ask the warehouse's operator for a new one."
    ) -> None:
        super().__init__(message)


class Forbidden(UsageError):
    """A consumer requested a job to which it does not subscribe, or acted as another consumer."""


class Expired(TrailhouseError):
    """Some changes of a request have been removed. Only a snapshot can bring a consumer up to date."""
