"""NumPy's `.npy` and `.npz` files, and SciPy's sparse matrices in them."""

import io
import math
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.formats.entries import Entries, Reading, check_size, quote
from metavmc.formats.matrices import from_dense, from_sparse
from metavmc.formats.packing import damage_as_error
from metavmc.spec.limits import limits

MAX_ARRAYS = 1000


@damage_as_error(".npy")
def read_npy(data: bytes, reading: Reading) -> Entries:
    return from_dense(_array(data), reading)


@damage_as_error(".npz")
def read_npz(data: bytes, reading: Reading) -> Entries:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if len(members := archive.infolist()) > MAX_ARRAYS:
        raise TooLargeError(f"an archive may hold {MAX_ARRAYS:,} arrays")
    limits().check_unpacked(sum(member.file_size for member in members))
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # Only these unpack in steps of a bounded size.
    if not members or any(one.filename[-4:] != ".npy" or one.compress_type not in methods for one in members):
        raise InvalidInputError("this archive is no .npz file: unpack it, or save a spreadsheet as CSV")
    arrays = {one.filename[:-4]: _array(archive.open(one).read(one.file_size)) for one in members}
    if {"format", "shape", "data"} <= arrays.keys():
        return from_sparse(_saved_sparse(data, arrays), reading)
    name = list(arrays)[reading.choose(len(arrays))]
    reading.notes.append(f"The array {quote(name)}.")
    return from_dense(arrays[name], reading)


def _saved_sparse(data: bytes, arrays: dict[str, NDArray[Any]]) -> Any:
    import scipy.sparse

    check_size(arrays["shape"].max(), arrays["data"].size / 2)
    matrix: Any = scipy.sparse.load_npz(io.BytesIO(data))
    # SciPy's compiled loops trust the indices, and its own check passes over them in an empty matrix.
    if hasattr(matrix, "indptr"):
        matrix.check_format(full_check=True)
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("indptr must not fall")
    return matrix


def _array(data: bytes) -> NDArray[Any]:
    """An array whose declared size is checked before any memory is taken. Nothing is unpickled."""
    stream, npy = io.BytesIO(data), np.lib.format
    header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = header(stream)
    if dtype.hasobject:
        raise InvalidInputError("the array holds pickled Python objects, which are never loaded")
    if (size := math.prod(shape) * dtype.itemsize) != (held := len(data) - stream.tell()):
        raise InvalidInputError(f"the array's header announces {size:,} bytes, but {held:,} follow it")
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape, order="F" if fortran else "C")
