"""Derives the effect of each record from its record mode, or from ODP's change mode."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trailhouse.core.string_arrays import to_numpy_mask
from trailhouse.jobs.openhub.control_columns import ControlColumns
from trailhouse.jobs.openhub.sort_keys import convert_to_trimmed_text
from trailhouse.state.delta_log import Effect

type Effects = NDArray[np.int16]

UNKNOWN_EFFECT = -1
EFFECTS_BY_MODE = {
    "": Effect.SET,
    "N": Effect.SET,
    "X": Effect.NONE,
    "R": Effect.DELETE,
    "D": Effect.DELETE,
    "A": Effect.ADD,
    "C": Effect.SET,
    "U": Effect.SET,
}
# -1 with any padding, and with a leading or trailing sign.
_MINUS_ONE_PATTERN = r"^(-0*1(\.0*)?|0*1(\.0*)?-)$"


def compute_effects(
    source_batch: pa.RecordBatch, controls: ControlColumns, mode_columns: Sequence[str] | None = None
) -> Effects:
    """Return the `Effect` of each record, or UNKNOWN_EFFECT.

    The first of `mode_columns` that does not indicate an after image decides. They default to all mode columns.
    """
    effects = np.full(source_batch.num_rows, Effect.SET, np.int16)
    for name in controls.modes if mode_columns is None else mode_columns:
        column_effects = _compute_column_effects(source_batch, name, controls.counter)
        effects = np.where(effects == Effect.SET, column_effects, effects)
    if controls.is_keyed_by_row_id:
        # The after image has another `_row_id`, so the before image must remove the old version.
        effects[effects == Effect.NONE] = Effect.DELETE
    if controls.roles.delete_key:
        effects[effects == Effect.DELETE] = Effect.DELETE_GROUP
    return effects


def _compute_column_effects(source_batch: pa.RecordBatch, mode_column: str, counter_column: str | None) -> Effects:
    encoded_modes = pc.fill_null(convert_to_trimmed_text(source_batch[mode_column]), "").dictionary_encode()
    distinct_modes = pc.ascii_upper(encoded_modes.dictionary)
    mode_indexes = encoded_modes.indices.to_numpy()
    distinct_effects = [EFFECTS_BY_MODE.get(mode, UNKNOWN_EFFECT) for mode in distinct_modes.to_pylist()]
    effects: Effects = np.array(distinct_effects, np.int16)[mode_indexes]
    if counter_column:
        # In ODP, an update whose counter is -1 is a before image.
        is_update = to_numpy_mask(pc.equal(distinct_modes, "U"))[mode_indexes]
        counters = convert_to_trimmed_text(source_batch[counter_column])
        effects[is_update & to_numpy_mask(pc.match_substring_regex(counters, _MINUS_ONE_PATTERN))] = Effect.NONE
    return effects
