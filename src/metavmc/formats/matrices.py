"""Dense and sparse matrices: in memory, as text, and in NumPy's files."""

import io
import math
import zipfile
from collections.abc import Hashable, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.formats.entries import Entries, Indices, Reading, check_size, quote, refuse_first
from metavmc.formats.names import typed_names
from metavmc.formats.packing import damage_as_error
from metavmc.formats.table import Row, Table, is_number
from metavmc.spec.limits import limits

MAX_ARRAYS = 1000


def from_dense(matrix: NDArray[Any], reading: Reading, names: Sequence[Hashable] | None = None) -> Entries:
    _check_matrix(matrix.shape, matrix.dtype)
    listed = matrix != 0
    check_size(len(matrix), np.count_nonzero(listed) / 2)
    first, second = _places(listed)
    values = matrix[first, second].astype(np.float64)
    entries = Entries(len(matrix), first, second, values, names, matrix=True)
    if reading.type != "qubo" and (first < second).any() and (first > second).any():
        facing = matrix[second, first].astype(np.float64)
        # A computed matrix, such as a correlation, is symmetric only up to rounding.
        rounding = 4 * np.finfo(matrix.dtype).eps if matrix.dtype.kind == "f" else 0.0
        refuse_first(
            ~np.isclose(values, facing, rtol=rounding, atol=0, equal_nan=True),
            lambda k: (
                f"the entry {entries.place(k)} is {values[k]}, but its mirror image is {facing[k]}: "
                "a graph's matrix is symmetric or triangular; for a QUBO, give type qubo"
            ),
        )
        upper = first <= second
        entries = Entries(len(matrix), first[upper], second[upper], values[upper], names, matrix=True)
        reading.notes.append("The matrix is symmetric, so each pair counts once.")
    return entries


def _places(listed: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    """As `np.nonzero`, which is several times slower in two dimensions."""
    places = np.flatnonzero(listed)
    rows = places // max(1, len(listed))
    return rows, places - rows * len(listed)


def from_sparse(matrix: Any) -> Entries:
    _check_matrix(matrix.shape, matrix.dtype)
    listed = matrix.astype(np.float64).tocsr().tocoo(copy=False)  # Adds up repeats, as SciPy defines them.
    return _nonzero(matrix.shape[0], listed.row, listed.col, listed.data)


def _nonzero(n: int, first: Indices, second: Indices, values: NDArray[np.float64]) -> Entries:
    if not (kept := values != 0).all():
        first, second, values = first[kept], second[kept], values[kept]
    return Entries(n, first, second, values, matrix=True)


def _check_matrix(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InvalidInputError(f"a matrix must be square, but this one has the shape {shape}")
    if dtype.kind not in "biuf":
        raise InvalidInputError(f"a matrix must hold real numbers, but this one holds {dtype.name}")
    check_size(shape[0])


def row_names_start(rows: list[Row]) -> int | None:
    """The position of the header, if each row below it begins with another of its names."""
    for position, (_, header) in enumerate(rows[:-2]):
        below = rows[position + 1 :]
        size = len(below[0].cells) - 1
        # `1,2,3` above `2,3,5` and `3,1,4` is three edges, and `3 2` above two such rows is rudy.
        cornered = len(header) == size + 1 and not is_number(header[0])
        if size > 1 and (cornered or (len(header) == size and (size > 2 or not is_number(header[0])))):
            names, firsts = set(map(str.casefold, header[-size:])), {row.cells[0].casefold() for row in below}
            measured = any(is_number(name) and not name.isdigit() for name in names)
            if (
                len(set(header[-size:])) == size
                and len(firsts & names) >= min(len(names), len(below))
                and not measured
            ):
                return position
    return None


def read_text_matrix(text: str, reading: Reading) -> Entries:
    table, names = Table(text), None
    rows = table.peek()
    if (start := row_names_start(rows)) is not None:
        n = len(rows[start + 1].cells) - 1
        table.skip(rows[: start + 1], reading)
        names, _, numbers, lines = table.named_rows(n + 1, [0], range(1, n + 1))
        matrix = np.transpose(numbers)
        header, listed = rows[start].cells[-n:], names
        if sorted(header) != sorted(listed):  # Some headers are typed in capitals.
            header, listed = list(map(str.casefold, header)), list(map(str.casefold, names))
        if len(matrix) == n:
            if sorted(header) != sorted(listed) or len(set(listed)) < n:
                raise InvalidInputError(f"line {rows[start].line}: rows and columns have different names")
            columns = {name: column for column, name in enumerate(header)}
            matrix = matrix[:, [columns[name] for name in listed]]
    else:
        titles = list(takewhile(lambda row: not row.numeric, rows))
        if len(titles) == len(rows) or len(rows[len(titles)].cells) < 2:
            raise InvalidInputError(f"line {rows[-1].line if rows else 1}: expected a row of numbers")
        table.skip(titles, reading)
        n = len(rows[len(titles)].cells)
        matrix, lines = table.matrix(n)
        if len(matrix) == n + 1 and any(np.array_equal(matrix[0], np.arange(n) + base) for base in (0, 1)):
            names, matrix = rows[len(titles)].cells, matrix[1:]
            reading.notes.append(f"Line {lines[0]} numbers the columns.")
        elif titles and len(titles[-1].cells) == len(set(titles[-1].cells)) == n:
            names = titles[-1].cells
    if len(matrix) != n:
        raise InvalidInputError(
            f"line {lines[-1]}: the file ends after {len(matrix):,} rows of {n:,} numbers, but a matrix is "
            "square; an edge list with more than three columns needs a header: source, target, weight"
        )
    refuse_first(~np.isfinite(matrix).all(axis=1), lambda k: f"line {lines[k - n]}: a number is not finite")
    return from_dense(matrix, reading, typed_names(names) if names else None)


def read_npy(data: bytes, reading: Reading) -> Entries:
    with damage_as_error(".npy"):
        array = _array(data)
    return from_dense(array, reading)


def read_npz(data: bytes, reading: Reading) -> Entries:
    with damage_as_error(".npz"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        if len(members) > MAX_ARRAYS:
            raise TooLargeError(f"an archive may hold {MAX_ARRAYS:,} arrays")
        limits().check_unpacked(sum(member.file_size for member in members))
        # Only these two methods unpack in steps of a bounded size.
        if not members or not all(
            member.filename.endswith(".npy")
            and member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            for member in members
        ):
            raise InvalidInputError("this archive is no .npz file: unpack it, or save a spreadsheet as CSV")
        arrays = {
            member.filename.removesuffix(".npy"): _array(archive.open(member).read(member.file_size))
            for member in members
        }
        if {"format", "shape", "data"} <= arrays.keys():
            return _compressed_rows(arrays) or from_sparse(_saved_sparse(data, arrays))
    name = list(arrays)[reading.choose(len(arrays))]
    reading.notes.append(f"The array {quote(name)}.")
    return from_dense(arrays[name], reading)


def _compressed_rows(arrays: dict[str, NDArray[Any]]) -> Entries | None:
    """The usual content, a sound CSR matrix with its columns in order. SciPy would read it all again."""
    if arrays["format"].item() not in ("csr", b"csr"):
        return None
    starts, columns, values = arrays["indptr"], arrays["indices"], arrays["data"]
    _check_matrix(shape := tuple(arrays["shape"].tolist()), values.dtype)
    check_size(n := shape[0], values.size / 2)
    if not (
        starts.dtype.kind == columns.dtype.kind == "i"
        and (starts.shape, starts[0]) == ((n + 1,), 0)
        and columns.shape == values.shape == (starts[-1],)
        and (starts[1:] >= starts[:-1]).all()
        and 0 <= columns.min(initial=0) <= columns.max(initial=0) < n
    ):
        return None
    rows = np.bincount(starts[1:-1], minlength=len(columns))[: len(columns)].cumsum(dtype=np.int32)
    if ((columns[1:] <= columns[:-1]) & (rows[1:] == rows[:-1])).any():
        return None
    return _nonzero(n, rows, columns, values.astype(np.float64))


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
