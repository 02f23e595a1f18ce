"""Compressed input, and the limits on what it may unpack to."""

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager

from metavmc.errors import InvalidInputError, MetaVMCError
from metavmc.spec.limits import limits

_USUAL_RATIO = 16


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
    if not data.startswith(b"\x1f\x8b"):
        limits().check_unpacked(len(data))
        return data
    with damage_as_error("gzip"), gzip.open(io.BytesIO(data)) as stream:
        usual = min(_USUAL_RATIO * len(data), limits().unpacked_bytes)
        if len(content := stream.read(usual + 1)) <= usual:
            return content
        del content
        # Measuring the rest keeps nothing, so a refusal costs little memory.
        limits().check_unpacked(stream.seek(limits().unpacked_bytes + 1))
        return gzip.decompress(data)
