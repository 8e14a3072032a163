"""Sets of row numbers as short texts, which fit into plans, lock files and the metadata of files."""

import base64
import zlib

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]


def encode_rows(rows: Rows) -> str:
    """A compressed bitmap of these row numbers. No rows give the empty text."""
    if not len(rows):
        return ""
    bits = np.zeros(rows.max() + 1, np.bool_)
    bits[rows] = True
    return base64.b64encode(zlib.compress(np.packbits(bits).tobytes())).decode()


def decode_rows(text: str) -> Rows:
    """The row numbers, in ascending order."""
    bitmap = zlib.decompress(base64.b64decode(text)) if text else b""
    return np.flatnonzero(np.unpackbits(np.frombuffer(bitmap, np.uint8))).astype(np.int64)
