"""Compressed input, and the limits on what it may unpack to."""

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager

from metavmc.errors import InvalidInputError, MetaVMCError, TooLargeError

MAX_UNPACKED = 512 * 2**20


@contextmanager
def damage_as_error(kind: str) -> Iterator[None]:
    """Other libraries' readers fail on a damaged file with exceptions of almost any class."""
    try:
        yield
    except (MetaVMCError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise InvalidInputError(f"the {kind} file is damaged or cut off: {str(error)[:200]}") from None


def unpack(data: bytes) -> bytes:
    """The content of a gzip file, or the data itself. One layer only."""
    if data.startswith(b"\x1f\x8b"):
        with damage_as_error("gzip"), gzip.open(io.BytesIO(data)) as stream:
            # Measuring first keeps nothing, so a refusal costs no memory.
            size = stream.seek(MAX_UNPACKED + 1)
            data = gzip.decompress(data) if size <= MAX_UNPACKED else b""
    else:
        size = len(data)
    if size > MAX_UNPACKED:
        raise TooLargeError(f"unpacked, the file is larger than the limit of {MAX_UNPACKED >> 20} MiB")
    return data
