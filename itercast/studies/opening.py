"""Open results.nc without keeping it open.

An HDF5 file that is still open when Python exits can crash it, and on Windows an open file cannot be replaced.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from itercast.data.migrations import migrated
from itercast.studies.migrations import MIGRATIONS
from itercast.support.checks import Array

_IN_MEMORY = 2**28  # The curves in a file of more bytes than this stay on disk until they are used.


def open_dataset(path: Path) -> xr.Dataset:
    """Return the contents of a results file, in the current format. Use a large file's curves inside `reading`."""
    with reading(path):
        is_large = path.stat().st_size > _IN_MEMORY
        # Given a path, HDF5 would share one handle among all who open it, even after the file has been replaced.
        with (
            path.open("rb") if is_large else io.BytesIO(path.read_bytes()) as source,
            xr.open_dataset(source, engine="h5netcdf", decode_timedelta=False) as opened,
        ):
            on_disk = [name for name in opened if is_large and opened[name].dims == ("cell", "curve", "point")]
            data = opened.drop_vars(on_disk).load()
            for name in on_disk:
                lazy = indexing.LazilyIndexedArray(_CurvesOnDisk(path, str(name), opened[name].shape))
                data[name] = xr.Variable(opened[name].dims, lazy, opened[name].attrs)
    data.set_close(None)
    if "itercast_format" not in data.attrs:
        raise ValueError(f"{path} does not hold itercast results")
    return migrated(data, data.attrs["itercast_format"], MIGRATIONS, str(path))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure to read this file into a ValueError that names it."""
    try:
        yield
    except FileNotFoundError:
        raise ValueError(f"there is no file {path}") from None
    except _Replaced:
        raise
    except Exception as error:  # HDF5 reports damage in many ways.
        raise ValueError(f"{path} is damaged, or is not a results file ({error})") from None


class _Replaced(ValueError):
    """A large file has changed on disk since it was opened."""


class _CurvesOnDisk(BackendArray):
    """One quantity's curves in a large file, which is opened anew for each read."""

    def __init__(self, path: Path, name: str, shape: tuple[int, ...]) -> None:
        self.path = path.resolve()
        self.name = name
        self.shape = shape
        self.dtype = np.dtype(float)
        self._version = self._version_on_disk()

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Array:
        return np.asarray(
            indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)
        )

    def _read(self, key: tuple[int | slice, ...]) -> Array:
        if self._version_on_disk() != self._version:
            raise _Replaced(f"{self.path} has changed since it was opened: call open_results again")
        with self.path.open("rb") as source, h5py.File(source) as file:
            return np.asarray(file[self.name][key])

    def _version_on_disk(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns
