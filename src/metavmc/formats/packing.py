"""From a file's bytes to its content: unpacking within the limits, and decoding."""

import codecs
import gzip
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from metavmc.errors import InvalidInputError, MetaVMCError
from metavmc.spec.limits import limits

_XML_ENCODING = re.compile(rb"""<\?xml[^>]{,99}encoding=["']([\w-]+)""")
_NOT_FOR_FILES = ("idna", "punycode", "raw-unicode-escape", "unicode-escape", "utf-7")


@contextmanager
def damage_as_error(kind: str) -> Iterator[None]:
    """Other libraries' readers fail on a damaged file with exceptions of almost any class."""
    try:
        yield
    except (MetaVMCError, ImportError, MemoryError):
        raise
    except Exception as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise InvalidInputError(f"the {kind} file is damaged or cut off: {cause[:200]}") from None


def unpack(data: bytes) -> bytes:
    """The content of a gzip file, or the data itself. One layer only."""
    if not data.startswith(b"\x1f\x8b"):
        limits().check_unpacked(len(data))
        return data
    with damage_as_error("gzip"), gzip.open(io.BytesIO(data)) as stream:
        # Measuring keeps nothing, so a refusal costs little memory.
        limits().check_unpacked(stream.seek(limits().unpacked_bytes + 1))
        return gzip.decompress(data)


def check_encoding(name: str) -> str:
    with suppress(LookupError, ValueError):
        if "a".encode(name) and codecs.lookup(name).name not in _NOT_FOR_FILES:
            return name
    raise InvalidInputError(f"encoding {name[:60]!r} is not a text encoding, such as utf-8 or cp1252")


def decode(data: bytes, encoding: str | None) -> str:
    """The text, in UTF-8 unless the user, a byte-order mark or an XML declaration says otherwise.

    Bytes that are not text become U+FFFD, which does no harm in a comment.
    """
    if not encoding and (declared := _XML_ENCODING.match(data)):
        encoding = check_encoding(declared[1].decode())
    text = data.decode(encoding or json.detect_encoding(data), "replace").removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")
