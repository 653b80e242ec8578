"""A user's trace of connection ids, and the depth of each of its requests in an LRU stack."""

import os
import re
import weakref
from decimal import Decimal
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fabriclab.core.errors import FabriclabError
from fabriclab.core.parameters import Choice, Numeric, is_many
from fabriclab.core.queueing import binomial_cdf
from fabriclab.core.simulation import CHUNK
from fabriclab.readers.csv import read_csv
from fabriclab.readers.text import read_text

ID_COLUMNS = ("connection", "connection_id", "qp", "qpn", "id")
_ID = re.compile(r"0[xX][0-9a-fA-F]{1,15}|\d{1,18}(\.\d*)?([eE]\+?\d{1,2})?")


class _Id(Choice):
    def parse(self, value: Any) -> Any:
        return _parse_id(value)


def _parse_id(text: str) -> int:
    if _ID.fullmatch(text):
        # A Decimal keeps every digit of 1.000000000000000000e+00, which is how NumPy saves an id.
        value = Decimal(int(text, 16) if "x" in text.lower() else text)
        if value < 2**63 and value == int(value):
            return int(value)
    raise FabriclabError(f"{text!r} is not a connection id; expected a whole number from 0 up, decimal or 0x hex")


def load_trace(source: Any) -> pd.DataFrame:
    """A table with the one column `connection`, from a file, a table or a sequence of ids."""
    if isinstance(source, str | os.PathLike):
        source = _read(source)
    if isinstance(source, pd.DataFrame):
        names = [name for name in ID_COLUMNS if name in source] or list(source)
        if len(names) != 1 and names[0] not in ID_COLUMNS:
            raise FabriclabError(f"name the column of ids 'connection'; the columns are {', '.join(map(str, source))}")
        source = source[names[0]]
    ids = np.asarray(source) if is_many(source) else np.empty(0)
    if ids.ndim != 1 or not len(ids):
        raise FabriclabError("expected the path of a file, or a sequence of at least one connection id")
    if ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= 2**63:
        ids = np.array([_parse_id(str(each)) for each in ids])
    return pd.DataFrame({"connection": ids.astype(np.int64)}, copy=False)


def _read(path: Any) -> Any:
    text = read_text(path)
    first, _, rest = text.lstrip().partition("\n")
    # Traces run to millions of lines, so the usual form, bare decimal ids, skips the table reader.
    bare = rest if first.strip().lower() in ID_COLUMNS else text
    one_a_line = bare.count(" ") + bare.count("\t") == 0 or "\n" not in bare.strip()
    if one_a_line and bare.strip() and not re.search(r"[^0-9 \t\n]|\d{19}", bare):
        return np.fromstring(bare, np.int64, sep=" ")
    known = dict.fromkeys(ID_COLUMNS, _Id(None, "A connection id"))
    if not _ID.fullmatch(first.strip()):
        frame = read_csv(path, known, text)
    else:
        frame = read_csv(path, known, text, names=["connection"])
    for name in (name for name in ID_COLUMNS if name in frame and frame[name].isna().any()):
        raise FabriclabError(f"{path}: line {frame[name].isna().idxmax()}: the {name} is blank")
    return frame


class Trace:
    """A trace with its connections numbered from 0, so that the numbers can index an array."""

    _analysed: ClassVar[dict[int, "Trace"]] = {}

    def __init__(self, ids: NDArray[np.int64]) -> None:
        self.ids: NDArray[np.int64]
        count = int(ids.max()) + 1
        requests, self.ids = (ids, np.arange(count)) if count <= len(ids) else pd.factorize(ids)
        self.requests = requests.astype(np.uint32)

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Trace":
        """One analysis for as long as the table lives, however many models share it."""
        if id(table) not in cls._analysed:
            cls._analysed[id(table)] = cls(table["connection"].to_numpy())
            weakref.finalize(table, cls._analysed.pop, id(table), None)
        return cls._analysed[id(table)]

    @cached_property
    def hit_ratios(self) -> NDArray[np.float64]:
        """Element c is fully associative LRU's hit ratio at capacity c."""
        return self._hit_ratios(self.requests)

    def miss_ratio(self, capacity: Numeric) -> Numeric:
        return 1 - np.interp(capacity, np.arange(len(self.hit_ratios)), self.hit_ratios)

    def miss_ratio_hashed(self, capacity: Numeric, ways: Numeric) -> Numeric:
        shares = np.diff(self.hit_ratios)
        above = np.flatnonzero(shares)
        return np.vectorize(lambda c, w: 1 - shares[above] @ binomial_cdf.numeric(w - 1, above, w / c))(capacity, ways)

    def miss_ratio_modulo(self, sets: Numeric, ways: Numeric) -> Numeric:
        @cache
        def by_depth(sets: int) -> NDArray[np.float64]:
            # Played one set after another, a request's depth counts only the connections of its own set.
            return self._hit_ratios(self.requests[np.argsort((self.ids % sets)[self.requests], kind="stable")])

        return np.vectorize(lambda s, w: 1 - by_depth(int(s))[: int(w) + 1][-1])(sets, ways)

    def _hit_ratios(self, requests: NDArray[np.uint32]) -> NDArray[np.float64]:
        from fabriclab.rnic.kernels.cache import count_depths

        last_seen, tree = np.zeros(len(self.ids), np.int64), np.zeros(len(requests) + 1, np.int32)
        counts = np.zeros(len(self.ids) + 1, np.int64)
        for start in range(0, len(requests), CHUNK):
            count_depths(requests, start, min(start + CHUNK, len(requests)), last_seen, tree, counts)
        distinct, counts[0] = counts[0], 0
        return np.cumsum(counts[: distinct + 1]) / len(requests)
