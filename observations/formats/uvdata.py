"""UVFITS and MIRIAD through pyuvdata, which loads them whole; and a `UVData` that is already in memory."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observations.formats.hdf5 import DAY_S
from observations.table import Choices, Flags, Labels, Observation, Rows, Table, check_whole
from spikeflag_base.extras import require


class UvDataTable(Table):
    def __init__(self, data: Any, mask: Any) -> None:
        self._mask = np.broadcast_to(np.asarray(False if mask is None else mask, bool), data.data_array.shape)
        self._data, self.shape, self.itemsize = data, data.data_array.shape, data.data_array.itemsize
        self.rows, self.channels, self.polarisations = self.shape
        self.frequencies, self.window_ids = data.freq_array, data.flex_spw_id_array
        self.polarisation_codes = tuple(data.polarization_array.tolist())

    def labels(self, rows: slice) -> Labels:
        data = self._data
        labels = {"time": data.time_array * DAY_S, "antenna1": data.ant_1_array, "antenna2": data.ant_2_array}
        labels |= {"field": data.phase_center_id_array, "scan": data.scan_number_array}
        return {name: np.asarray(values)[rows] for name, values in labels.items() if values is not None}

    def samples(self, rows: Rows) -> NDArray[Any]:
        return np.asarray(self._data.data_array[rows])

    def stored_flags(self, rows: Rows) -> Flags:
        return np.asarray(self._data.flag_array[rows] | self._mask[rows])


def from_uvdata(data: Any, path: Path = Path("the UVData"), name: str = "UVData", mask: Any = None) -> Observation:
    if data.data_array is None:
        raise ValueError(f"{path} holds metadata alone; read it with read_data=True")
    antennas = dict(zip(map(int, data.telescope.antenna_numbers), map(str, data.telescope.antenna_names), strict=True))
    fields = {number: entry["cat_name"] for number, entry in data.phase_center_catalog.items()}
    return Observation(path, name, [UvDataTable(data, mask)], antennas, fields)


@contextlib.contextmanager
def offline_and_quiet() -> Iterator[None]:
    """pyuvdata's warnings and astropy's downloads concern coordinates, which flagging never uses."""
    from astropy.utils import data, iers

    with data.conf.set_temp("allow_internet", False), iers.conf.set_temp("auto_download", False):  # noqa: SIM117
        with iers.conf.set_temp("iers_degraded_accuracy", "ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield


def read_uvdata(path: Path, file_type: str, **options: Any) -> Any:
    require(f"reading {path}", "pyuvdata")
    if options.get("read_data", True):
        files = path.rglob("*") if path.is_dir() else [path]
        check_whole(path, sum(file.stat().st_size for file in files), "split it, or convert it to UVH5")
    with offline_and_quiet():
        from pyuvdata import UVData

        return UVData.from_file(str(path), file_type=file_type, run_check=False, **options)


def open_file(path: Path, choices: Choices, stack: contextlib.ExitStack) -> Observation:
    name = "MIRIAD" if path.is_dir() else "UVFITS"
    if choices.column:
        raise ValueError(f"{path} is {name}, which has one data column; leave --column out")
    return from_uvdata(read_uvdata(path, name.lower()), path, name)
