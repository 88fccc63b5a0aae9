"""EEG recordings as labelled epochs, in microvolts. Class 1 is a target, or a "yes".

The loaders of the two published .mat sets follow their descriptions, and have been tried only on files of that layout.
"""

import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from observations.damage import blaming
from observations.sets.columns import read_columns
from spikeflag_base.arrays import Array
from spikeflag_base.extras import require

Epochs = tuple[NDArray[np.float32], NDArray[np.int64], dict[str, Array | str]]  # with what holds for each, or for all
DAMAGED_UV = 100.0
MUSE_HZ, MUSE_EPOCH, MUSE_STRIDE = 256, 208, 4
MUSE_RANGE_UV = 2000.0  # beyond what the headband can record; such a value would ring through the filter
MUSE_COLUMNS = {"TP9": "TP9", "AF7": "AF7", "AF8": "AF8", "TP10": "TP10", "Marker": "Marker0?"}
BNCI_HZ, BNCI_EPOCH, BNCI_STIMULI = 50, 36, 10
BNCI_CHANNELS = ("P9", "P7", "P3", "Pz", "P4", "P8", "P10", "PO7", "PO3", "PO4", "PO8", "Oz", "Iz", "Cz")


def _band(signal: Array, low: float, high: float, rate: float, axis: int) -> Array:
    """A zero-phase Butterworth band-pass. Lost samples are bridged by a line, so that they spoil no others."""
    require("filtering EEG", "scipy")
    from scipy.signal import butter, sosfiltfilt

    def bridged(trace: NDArray[np.float64]) -> NDArray[np.float64]:
        known = np.flatnonzero(np.isfinite(trace))
        return np.interp(np.arange(len(trace)), known, trace[known]) if len(known) else np.zeros(len(trace))

    whole = signal if np.isfinite(signal).all() else np.apply_along_axis(bridged, axis, signal)
    return np.asarray(sosfiltfilt(butter(4, (low, high), "bandpass", fs=rate, output="sos"), whole, axis))


def _undamaged(epochs: Array, labels: Array) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    kept = np.abs(epochs).max((1, 2)) <= DAMAGED_UV
    return epochs[kept].astype(np.float32), labels[kept].astype(np.int64)


def _mat(path: Path) -> dict[str, Array]:
    require(f"reading {path}", "scipy")
    from scipy.io import loadmat

    return dict(loadmat(path, simplify_cells=True))


def _guess_the_number(contents: dict[str, Array]) -> Epochs:
    """(3, 1200) epochs at 1 kHz."""
    others, targets = (contents[key].reshape(-1, 3, 1200) for key in ("allNonTargetData", "allTargetData"))
    return *_undamaged(np.concatenate([others, targets]), np.repeat([0, 1], [len(others), len(targets)])), {}


def _attention_shifts(path: Path, contents: dict[str, Array]) -> Epochs:
    """One subject of BNCI 002-2020: each trial is (stimulus, channel, time)."""
    from scipy.signal import resample_poly

    trials = contents["bciexp"]
    names, rate = [str(name) for name in trials["label"]], round(float(trials["srate"]))
    if missing := [name for name in (*BNCI_CHANNELS, "LMAST") if name not in names]:
        raise ValueError(f"{path} has no channel {missing[0]}; give the published files of BNCI 002-2020")
    data = trials["data"][[names.index(name) for name in BNCI_CHANNELS]] - trials["data"][names.index("LMAST")] / 2
    slow = resample_poly(_band(data, 1, 12.5, rate, 1), BNCI_HZ, rate, axis=1)
    slow = np.pad(slow, [(0, 0), (0, BNCI_EPOCH), (0, 0)])
    shown = (np.reshape(trials["stim"], (-1, *data.shape[1:])) != 0).any(0)
    epochs = np.empty((data.shape[2], BNCI_STIMULI, len(BNCI_CHANNELS), BNCI_EPOCH), np.float32)
    for trial, on in enumerate(shown.T):
        onsets = np.flatnonzero(np.diff(on.astype(int), prepend=0) > 0) * BNCI_HZ // rate
        if len(onsets) != BNCI_STIMULI:
            raise ValueError(f"{path}: trial {trial} has {len(onsets)} stimuli, not {BNCI_STIMULI}; check the file")
        epochs[trial] = [slow[:, onset : onset + BNCI_EPOCH, trial] for onset in onsets]
    labels = np.array([str(answer).strip().lower() == "yes" for answer in trials["intention"]], np.int64)
    whole, sex = np.isfinite(data).all((0, 1)), str(contents["subject"]["sex"])
    return (
        epochs[whole],
        labels[whole],
        {"subject": path.stem, "run": path.stem, "sex": sex},
    )


def read_mat(path: Path) -> Epochs:
    """`VarekaGTNEpochs.mat`, or one subject's file of BNCI 002-2020."""
    with blaming(path):
        contents = _mat(path)
        if "bciexp" in contents:
            return _attention_shifts(path, contents)
        if "allTargetData" in contents:
            return _guess_the_number(contents)
    raise ValueError(f"{path} holds neither allTargetData nor bciexp; give the P300 or the BNCI 002-2020 set")


def read_muse(path: Path) -> Epochs:
    """One run from muse-lsl: (4, 52) epochs at 64 Hz. A marker of 1 is a non-target, and 2 a target."""
    with blaming(path):
        table = read_columns(path, MUSE_COLUMNS)
    electrodes, markers = np.where(abs(table[:, :-1]) <= MUSE_RANGE_UV, table[:, :-1], np.nan), table[:, -1]
    onsets = np.flatnonzero(np.isin(markers[: -MUSE_EPOCH + 1], (1, 2)))
    spans = onsets[:, None] + np.arange(MUSE_EPOCH)
    spans = spans[np.isfinite(electrodes[spans]).all((1, 2))]  # a lost sample costs only the epochs that hold it
    signal = _band(electrodes, 1, 30, MUSE_HZ, 0) if len(spans) else electrodes
    epochs, labels = _undamaged(signal[spans[:, ::MUSE_STRIDE]].swapaxes(1, 2), markers[spans[:, 0]] - 1)
    if not len(labels):
        cause = f"each has a lost sample or passes {DAMAGED_UV:g} microvolts" if len(onsets) else "no marker is 1 or 2"
        warnings.warn(f"{path} gives no epochs, as {cause}", stacklevel=1)
    subject = next((folder.name for folder in path.absolute().parents if folder.name.startswith("subject")), "")
    return epochs, labels, {"subject": subject, "run": path.name}
