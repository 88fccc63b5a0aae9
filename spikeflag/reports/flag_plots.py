"""Pictures of an observation and its flags. Text from users' files is never read as TeX."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import SymLogNorm, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from observations.times import as_utc
from spikeflag.reports.plots import NEW, OLD, new_figure
from spikeflag_base.arrays import Array, Doubles

PIXELS = 512  # a waterfall has no more cells than its axes have pixels, so that none is skipped
_POINTS = 4096  # in a curve
_SMALL = 0.1  # per cent; a share's axis is linear below this and logarithmic above
_KEPT = "#1a73e8"


class Clock(NamedTuple):
    """Some times, and what they count: UTC in seconds since MJD 0, `seconds` or `integration`."""

    times: Doubles
    unit: str

    def label(self, axis: Axis, at_indices: bool = False) -> None:
        """With `at_indices`, the axis counts the times, so that gaps between scans take no room."""

        def text(value: float, _: int) -> str:
            time = self.times[int(np.clip(value, 0, len(self.times) - 1))] if at_indices else value
            fraction = f"{time % 1:.2f}"[1:] if 0 < np.ptp(self.times) < 10 else ""
            return as_utc(time // 1 if fraction else time)[11:] + fraction if self.unit == "UTC" else f"{time:.6g}"

        axis.set_major_locator(MaxNLocator(5, integer=at_indices))
        axis.set_major_formatter(FuncFormatter(text))
        axis.set_label_text(f"UTC, from {as_utc(self.times[0])[:10]}" if self.unit == "UTC" else self.unit)


def _shrunk(image: Array, most: int = PIXELS) -> Array:
    """The largest value in each pixel's cells, so that no narrow line is lost."""
    for axis, size in enumerate(image.shape):
        image = np.fmax.reduceat(image, np.arange(0, size, -(-size // most)), axis)
    return image


def _new_and_old(shares: Doubles) -> tuple[Doubles, Doubles]:
    """In per cent, from the shares before and after."""
    return 100 * (shares[1] - shares[0]), 100 * shares[0]


def _share_axis(axis: Axes, most: float) -> None:
    axis.set_yscale("symlog", linthresh=_SMALL, linscale=0.5)
    axis.set_yticks([0, 0.1, 1, 10, 100] if most > 10 else [0, 0.05, 0.1, 0.3, 1, 3, 10])
    axis.set_ylim(-_SMALL / 20, min(max(1.5 * most, _SMALL), 130))
    axis.yaxis.set_major_formatter("{x:g}%")
    axis.set_ylabel("flagged")
    axis.grid(axis="y", color="#e8eaed")
    axis.set_axisbelow(True)


def _bandpass(kept: Array) -> Array | None:
    """Each channel's usual level, taken from its neighbours where it has too few good samples."""
    enough = np.isfinite(kept).sum(0) >= max(len(kept) // 4, 6)
    if not enough.any() or (levels := np.nanmedian(kept[:, enough], 0)).min() <= 0:
        return None
    return np.interp(np.arange(len(enough)), np.flatnonzero(enough), levels)


def waterfalls(
    values: Array,
    old: Array | None,
    flags: Array,
    frequencies: Doubles | None,
    kept: Array | None = None,
    clock: Clock | None = None,
) -> Figure:
    """(time, frequency) data, and the same with its flags. NaN marks invalid samples.

    Where a cell is a mean of many samples, `old` and `flags` are shares, and `kept` is the mean of the unflagged ones.
    """
    order = np.arange(values.shape[1]) if frequencies is None else np.argsort(frequencies)
    kept, old = np.where(flags, np.nan, values) if kept is None else kept, np.zeros(flags.shape) if old is None else old
    values, kept, old, flags = (np.asarray(each[:, order], np.float32) for each in (values, kept, old, flags))
    if (bandpass := _bandpass(kept)) is not None:
        values, kept = values / bandpass, kept / bandpass
    values, kept = _shrunk(values), _shrunk(kept)
    shown = next(good for each in (kept, values, np.ones(1)) if (good := each[np.isfinite(each)]).size)
    low, high = np.percentile(shown, [1, 99.5])
    scale = {"norm": "log"} if bandpass is None and low > 0 and high > 8 * low else {}
    in_channels = frequencies is None or not np.ptp(frequencies)
    edges = (0, len(order) - 1) if frequencies is None or in_channels else frequencies[order[[0, -1]]] / 1e6
    half = (edges[1] - edges[0]) / max(2 * len(order) - 2, 1) or 0.5
    extent = edges[0] - half, edges[1] + half, len(flags) - 0.5, -0.5
    style = {"aspect": "auto", "interpolation": "nearest", "extent": extent}
    figure, axes = new_figure(3.8, 2, sharex=True, sharey=True)
    titles = "Before", "After: new flags in red, old ones in grey"
    for axis, title, image in zip(axes, titles, (values, kept), strict=True):
        picture = axis.imshow(image, vmin=low, vmax=high + 0.3 * (high - low) + (high == low), **scale, **style)
        axis.set(title=title, xlabel="channel" if in_channels else "frequency (MHz)")
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=in_channels))
    for colour, shares in (OLD, old), (NEW, flags - old):
        cover = np.sqrt(_shrunk(shares).clip(0, 1))[..., None]
        axes[1].imshow(np.concatenate([np.broadcast_to(to_rgb(colour), (*cover.shape[:2], 3)), cover], 2), **style)
    (clock or Clock(np.arange(float(len(flags))), "integration")).label(axes[0].yaxis, at_indices=True)
    label = "amplitude" if bandpass is None else "amplitude over the channel's usual one"
    figure.colorbar(picture, ax=axes, label=label, pad=0.01)
    return figure


class Band(NamedTuple):
    """One window. `means` and `shares` are (before and after, channel)."""

    positions: Doubles  # MHz, or channel numbers
    means: Doubles
    shares: Doubles


def spectrum(bands: Sequence[Band], in_megahertz: bool) -> Figure:
    figure, (above, below) = new_figure(5, 1, 2, sharex=True, height_ratios=[3, 2])
    for band in bands:
        order = np.argsort(band.positions)
        style = {"drawstyle": "steps-mid", "linewidth": 0.9, "marker": "." * (len(order) < 4)}
        x, *curves = (
            _shrunk(each[order], _POINTS) for each in (band.positions, *band.means, *_new_and_old(band.shares))
        )
        for axis, curve, colour in zip((above, above, below, below), curves, (NEW, _KEPT, NEW, OLD), strict=True):
            axis.plot(x, curve, color=colour, **style)
    means = np.concatenate([band.means.ravel() for band in bands])
    if len(means := means[np.isfinite(means)]) and 0 < 5 * means.min() < means.max():
        above.set_yscale("log")
    above.set_ylabel("mean amplitude")
    above.legend(["before", "after"], fontsize=8)
    below.legend(["new flags", "old flags"], fontsize=8)
    below.set_xlabel("frequency (MHz)" if in_megahertz else "channel")
    below.ticklabel_format(axis="x", useOffset=False)
    _share_axis(below, 100 * max(band.shares.max() for band in bands))
    return figure


def over_time(clock: Clock, shares: Doubles) -> Figure:
    """`shares` is (time, before and after)."""
    figure, axis = new_figure(2.4)
    for curve, colour in zip(_new_and_old(shares.T), (NEW, OLD), strict=True):
        axis.plot(clock.times, curve, ".", color=colour, markersize=4 if len(curve) < 200 else 2)
    axis.legend(["new flags", "old flags"], fontsize=8)
    clock.label(axis.xaxis)
    _share_axis(axis, 100 * shares.max())
    return figure


def by_antenna_and_baseline(names: Sequence[str], antennas: Doubles, baselines: Doubles) -> Figure:
    """`antennas` is (antenna, before and after). `baselines` is the new share, (antenna, antenna), or NaN."""
    figure, (bars, grid) = new_figure(4.4, 2, width_ratios=[3, 2])
    for shares, colour in zip(100 * antennas.T[::-1], (NEW, OLD), strict=True):
        bars.bar(range(len(names)), shares, color=colour)
    bars.set(xlabel="antenna", ylabel="flagged", title="By antenna: new flags in red, old ones in grey")
    bars.yaxis.set_major_formatter("{x:g}%")
    norm = SymLogNorm(_SMALL, 0.5, vmin=0, vmax=max(100 * float(np.nanmax(baselines)), _SMALL))
    picture = grid.imshow(100 * baselines, cmap="magma_r", norm=norm, interpolation="nearest")
    figure.colorbar(picture, label="newly flagged", format="{x:g}%")
    grid.set_title("By baseline")
    step = -(-len(names) // 32)
    for axis, angle in (bars.xaxis, 90), (grid.xaxis, 90), (grid.yaxis, 0):
        labels = [name[:16] for name in names[::step]]
        axis.set_ticks(range(0, len(names), step), labels, rotation=angle, parse_math=False, fontsize=7)
    return figure
