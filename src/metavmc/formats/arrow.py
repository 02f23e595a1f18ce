"""Arrow's compiled, threaded parser, for the stretches of a table in which all rows look alike.

It comes with the extra `engine`. It never reports a fault: what it turns down is read cell by cell.
SciPy's Matrix Market parser would need no package, but it takes `1 2.5 3` for the entry (1, 2) = 0.5.
"""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from metavmc.formats.entries import Indices

_PIECE = 2**18
"""A thread's share. Arrow turns down a row that is longer than two of them."""


@cache
def installed() -> bool:
    return find_spec("pyarrow") is not None


def parse(block: str, kinds: Sequence[str], delimiter: str, decimal: str, tag: str) -> Any | None:
    """A table with one row for each line and no gap, or None.

    `kinds` has Arrow's type for each column: `null` must be empty, `bool` must be `tag`, `binary` is free.
    """
    import pyarrow as pa
    from pyarrow import csv

    quoted, names = '"' in block, list(map(str, range(len(kinds))))
    try:
        table = csv.read_csv(
            pa.BufferReader(block.encode()),
            csv.ReadOptions(use_threads=len(block) > _PIECE, block_size=_PIECE, column_names=names),
            csv.ParseOptions(delimiter=delimiter, quote_char=quoted and '"', ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=dict(zip(names, map(pa.type_for_alias, kinds), strict=True)),
                null_values=[""],
                true_values=[tag],
                false_values=[],
                strings_can_be_null=True,
                decimal_point=decimal,
            ),
            # Arrow's own pool sets a gigabyte aside, which would count against a cap on memory.
            memory_pool=pa.system_memory_pool(),
        )
    except pa.ArrowInvalid:
        return None
    if quoted and len(table) != block.count("\n") + (block[-1] != "\n"):
        return None
    for column, kind in zip(table.columns, kinds, strict=True):
        if column.null_count and kind not in ("null", "binary"):
            return None
        if quoted and kind == "string" and any(b'"' in bytes(part.buffers()[2]) for part in column.chunks):
            return None
    return table


def arrays(column: Any, dtype: str) -> list[Any]:
    """The pieces of a column of numbers. Arrow's own conversion would import pandas."""
    return [np.frombuffer(part.buffers()[1], dtype, len(part)) for part in column.chunks]


def encode(columns: Sequence[Any]) -> tuple[list[str], Indices]:
    """The distinct names of columns, each Arrow's or a list, and the number of each cell in turn."""
    import pyarrow as pa
    from pyarrow import compute

    pool = pa.system_memory_pool()
    parts = [part for column in columns for part in _chunks(column)]
    coded = compute.dictionary_encode(pa.chunked_array(parts), memory_pool=pool).chunks
    numbers = [np.frombuffer(part.indices.buffers()[1], np.int32, len(part)) for part in coded]
    return coded[-1].dictionary.to_pylist(), np.concatenate(numbers)


def _chunks(column: Any) -> list[Any]:
    import pyarrow as pa

    if not isinstance(column, list):
        return list(column.chunks)
    # As `pa.array(column)`, which would import pandas too.
    text = ("\n".join(column) + "\n").encode()
    breaks = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
    offsets = np.append(0, breaks - np.arange(len(breaks))).astype(np.int32)
    return [pa.StringArray.from_buffers(len(column), *map(pa.py_buffer, (offsets, text.replace(b"\n", b""))))]
