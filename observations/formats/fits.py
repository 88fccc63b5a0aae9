"""FITS: dynamic spectra through astropy, search-mode PSRFITS through `your`, and UVFITS under another suffix."""

import contextlib
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observations.formats import uvdata
from observations.formats.arrays import ArrayTable
from observations.formats.hdf5 import DAY_S
from observations.frequencies import UNITS
from observations.table import Choices, Flags, Observation, Rows, Table, check_whole, runs
from spikeflag_base.extras import require


class PsrfitsTable(Table):
    """Total intensity, with the file's scales and offsets applied. A channel of weight 0 counts as flagged."""

    itemsize = 16  # `your` works on several float32 copies

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._reader() as reader:
            self.rows = self.stream_length = reader.nspectra()
            self.channels, self.frequencies = reader.nchan, np.array(reader.freqs, float) * 1e6
            self.span_s = reader.tstart * DAY_S, reader.tstart * DAY_S + self.rows * reader.native_tsamp()
        self.shape = self.rows, self.channels

    @contextlib.contextmanager
    def _reader(self) -> Any:
        """Opened for each read, so that mapped pages are let go."""
        from your.formats.psrfits import PsrfitsFile

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            reader = PsrfitsFile([str(self._path)])
        with reader.fits:
            yield reader

    def samples(self, rows: Rows) -> NDArray[Any]:
        with self._reader() as reader:
            values = np.concatenate([reader.get_data(r.start, r.stop - r.start) for r, _ in runs(rows)])
            if reader.nbits < 8:  # where 0 is an ordinary level, not a dropout
                values[values == 0] = 1e-30
        return values.swapaxes(1, 2)

    def stored_flags(self, rows: Rows) -> Flags:
        with self._reader() as reader:
            subints, which = np.unique(rows // reader.nsamp_per_subint, return_inverse=True)
            dead = np.array([reader.get_weights(subint)[: self.channels] == 0 for subint in subints])
        return np.asarray(dead[which, :, None])


def _frequency_axis(path: Path, header: Any, choices: Choices) -> int:
    """FITS numbers axes from the last: axis 2 is the array's first."""
    if choices.frequency_first is not None:
        return 1 + choices.frequency_first
    for axis in 1, 2:
        if "FREQ" in str(header.get(f"CTYPE{axis}")).upper() or "TIME" in str(header.get(f"CTYPE{3 - axis}")).upper():
            return axis
    raise ValueError(
        f"{path} does not say in CTYPE1 or CTYPE2 which axis is frequency; add --frequency-first or --time-first"
    )


def _frequencies(hdus: Any, header: Any, axis: int) -> NDArray[np.float64] | None:
    """From e-CALLISTO's table, in MHz, or else from the header."""
    channels = header[f"NAXIS{axis}"]
    for hdu in hdus:
        if (
            "FREQUENCY" in getattr(getattr(hdu, "columns", None), "names", ())
            and hdu.data["FREQUENCY"].size == channels
        ):
            return np.asarray(hdu.data["FREQUENCY"], float).ravel() * 1e6
    if f"CRVAL{axis}" not in header or f"CDELT{axis}" not in header:
        return None
    unit = re.search("[kmg]?hz", f"{header.get(f'CUNIT{axis}')} {header.get(f'CTYPE{axis}')} hz".lower())
    pixels = np.arange(1, channels + 1) - header.get(f"CRPIX{axis}", 0)
    return np.asarray((header[f"CRVAL{axis}"] + header[f"CDELT{axis}"] * pixels) * UNITS[unit[0] if unit else "hz"])


def open_file(path: Path, choices: Choices, stack: contextlib.ExitStack) -> Observation:
    require(f"reading {path}", "astropy")
    from astropy.io import fits

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "File may have been truncated")
        hdus = stack.enter_context(fits.open(path, memmap=False, lazy_load_hdus=False))
    if hdus[0].header.get("GROUPS"):
        return uvdata.open_file(path, choices, stack)
    if "SUBINT" in hdus:
        if str(hdus[0].header.get("OBS_MODE")).strip() != "SEARCH":
            raise ValueError(f"{path} is folded PSRFITS, which has no stream of spectra; give search-mode data")
        require(f"reading {path}", "your")
        return Observation(path, "PSRFITS", [PsrfitsTable(path)])
    image = next((hdu for hdu in hdus if hdu.is_image and len(hdu.shape) == 2), None)
    if image is None:
        raise ValueError(f"{path} holds no 2-D image, so it is no dynamic spectrum; give time against frequency")
    axis, view = _frequency_axis(path, image.header, choices), image.section
    if path.suffix.lower() == ".gz":
        check_whole(path, image.size, "unpack it with gunzip")
        view = image.data
    table = ArrayTable(path, lambda: view, image.shape, view[:1, :1].dtype, axis == 2)
    table.frequencies = _frequencies(hdus, image.header, axis)
    return Observation(path, "FITS", [table])
