"""The base model of the state that a job keeps between loads."""

from pydantic import BaseModel, ConfigDict, Field


class JobState(BaseModel):
    """Job state, stored as JSON in the transaction of each load.

    A kind subclasses this model and gives every field a default, because a new job starts from `{}`. Field names are
    part of the stored format. Unknown fields are preserved, so `undo` and `erase` need not know the subclass.

    `settings` is the digest of the settings under which the job reached its position. `undo` and `--resync` set it to
    None, which obliges the next load to read the entire source.
    """

    model_config = ConfigDict(extra="allow", defer_build=True)

    settings: int | str | None = Field(default=None, exclude_if=lambda digest: digest is None)
