"""Bytes to text. No other module of `readers` decodes anything."""

import io
import json
import re
from typing import IO

from charset_normalizer import from_bytes

from fabriclab.core.errors import FabriclabError
from fabriclab.core.files import PathLike
from fabriclab.readers.sources import read_bytes

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def read_text(path: PathLike) -> str:
    """The whole text of the file at `path`."""
    return decode(path, read_bytes(path))


def decode(path: PathLike, data: bytes) -> str:
    """The text of bytes in UTF-8, UTF-16 or Windows-1252, with plain newlines. `path` names the file in errors."""
    decoded = from_bytes(data, cp_isolation=["ascii", "utf_8", "utf_16", "cp1252"], threshold=100).best()
    text = _COLOUR_CODE.sub("", str(decoded))
    if decoded is None or _CONTROL.search(text):
        raise FabriclabError(
            f"{path}: this is a binary file, not text; save a spreadsheet as CSV, and unpack an archive"
        )
    if not text.strip():
        raise FabriclabError(f"{path}: the file is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def log_text(stream: IO[bytes]) -> IO[str]:
    """A log as a stream of text, since `decode` would need all of a log of hundreds of megabytes in memory.

    All that is read from a log is ASCII, so a byte that is not valid Unicode is replaced, and is no error.
    """
    encoding = json.detect_encoding(stream.read(4))
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding, errors="replace")
