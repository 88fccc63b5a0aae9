"""A bounded sample of an observation's streams, for pictures and for costing."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from observations.formats import open_observation
from observations.streams import Joined
from observations.table import Flags, Observation, Rows, Table


class Sample(NamedTuple):
    """The start of one stream, in one window and polarisation, with its channels in the file's order."""

    title: str
    table: Table
    rows: Rows  # in order of time
    channels: NDArray[np.int64]
    data: NDArray[Any]
    old: Flags | None


def in_time_order(read: Any, rows: Rows) -> Any:
    """Call a reader, which takes rising rows, for rows in any order."""
    order = np.argsort(rows)
    values = read(rows[order])
    return None if values is None else values[np.argsort(order)]


def sample(observation: Observation, count: int, samples_each: int) -> list[Sample]:
    """Up to `count` streams, spread evenly over the largest window."""
    index = int(np.argmax([table.rows * table.channels for table in observation.tables]))
    table, streams = observation.tables[index], Joined([observation], index).streams()
    windows = np.broadcast_to(table.window_ids, table.channels)
    numbers, widths = np.unique(windows, return_counts=True)
    channels = np.flatnonzero(windows == numbers[widths.argmax()])
    found = []
    for k in np.unique(np.linspace(0, len(streams), count, endpoint=False).astype(int)):
        rows = np.asarray(streams[k][: max(samples_each // (table.channels * table.polarisations), 1)])
        title = f"stream {k}"
        if labels := table.labels(slice(rows[0], rows[0] + 1)):
            pair = (int(labels[name][0]) for name in ("antenna1", "antenna2"))
            title = "baseline " + " x ".join(observation.antenna_names.get(number, str(number)) for number in pair)
        data, old = in_time_order(table.samples, rows), in_time_order(table.old_flags, rows)
        found.append(
            Sample(title, table, rows, channels, data[:, channels, 0], None if old is None else old[:, channels, 0])
        )
    return found


def rates(path: Path) -> dict[str, float]:
    """What a file shows of its telescope: baselines, channels, polarisations and, if it has times, the integration."""
    with open_observation(path) as observation:
        table, channels = observation.tables[0], sum(table.channels for table in observation.tables)
        found: dict[str, float] = {"channels": channels, "polarisations": table.polarisations}
        if (labels := table.labels(slice(None))) is None:
            found["baselines"] = table.rows // table.stream_length
            return found | ({"integration": (table.span_s[1] - table.span_s[0]) / table.rows} if table.span_s else {})
        found["baselines"] = np.unique(np.sort([labels["antenna1"], labels["antenna2"]], axis=0), axis=1).shape[1]
        steps = np.diff(labels["time"][max(Joined([observation], 0).streams(), key=len)])
        return found | ({"integration": float(np.median(steps))} if len(steps) else {})
