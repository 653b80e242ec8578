"""nccl-tests. The out-of-place columns are read."""

import re
from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

from fabriclab.readers.logs.reader import NUMBER, WHOLE, Reader, Row, micro, scaled


class Operation(NamedTuple):
    """The features of its rows that identify an operation in a log that does not name it."""

    program: str
    reduces: bool
    rooted: bool
    split: bool  # `count` is one rank's part of `size`
    factor: Callable[[int], float]  # bus bandwidth over size / time


def _others(ranks: int) -> float:
    return (ranks - 1) / ranks


OPERATIONS = {
    "allreduce": Operation("all_reduce", True, False, False, lambda ranks: 2 * _others(ranks)),
    "allgather": Operation("all_gather", False, False, True, _others),
    "reduce_scatter": Operation("reduce_scatter", True, False, True, _others),
    "alltoall": Operation("alltoall", False, False, True, _others),
    "bcast": Operation("broadcast", False, True, False, lambda _: 1),
    "reduce": Operation("reduce", True, True, False, lambda _: 1),
    "gather": Operation("gather", False, True, True, _others),
    "scatter": Operation("scatter", False, True, True, _others),
    "sendrecv": Operation("sendrecv", True, False, False, lambda _: 1),
}
_BY_SPELLING = {spelt.replace("_", ""): name for name, each in OPERATIONS.items() for spelt in (name, each.program)}
_NEVER_IN_PLACE = {"alltoall", "sendrecv"}
_PROGRAM = re.compile(r"\b([a-z_]{1,30})_perf\b")
_RANK = re.compile(rf"Rank ({WHOLE}) (?:Group ({WHOLE}) )?(?:Pid \d+ )?on (\S+) device")
_HEADER = re.compile(r"\b(size count|bytes N) type (.*)algbw busbw")
_TYPE = r"u?int\d+|b?float\d*|half|double|char|int|b?fp?8\w{0,6}"
_HEAD = re.compile(rf"(?<![\d.])({WHOLE}) ({WHOLE}) ({_TYPE})(?: (sum|prod|min|max|avg|mulsum|none))?")
_RATE = r"\d{1,6}\.\d{1,2}(?:e[+-]\d\d)?"
_ROOT = re.compile(rf" -?\d+ {NUMBER} {_RATE} {_RATE} \S+ {NUMBER} {_RATE}")
_TIMING = re.compile(rf"(?<![\w.-])({NUMBER}) ({_RATE}) ({_RATE}) (\S+)(?: \S+ \S+ \S+ (\S+)$)?")


class Nccl(Reader):
    tool = "nccl"
    marks = ("nThread", "busbw", "_perf", "float +(?:sum|none)")

    _program: str | None = None
    _is_declared = False
    _is_running = False
    _iterations: int | None = None
    _head: Row | None = None

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._ranks: dict[int, tuple[str, str]] = {}
        self._possible = set(OPERATIONS)

    def feed(self, text: str) -> None:
        if "_perf" in text and "concluded" not in text and (program := _PROGRAM.search(text)):
            if not self.run or "test starting" in text:
                self.finish()
                self._program, self._is_declared = program[1], "test starting" in text
        elif "nThread" in text and "nGpus" in text:
            self.finish()
            found = re.search(rf"(?<!warmup)(?<!agg) iters: ({WHOLE}) ", text)
            self._iterations, self._ranks, self._is_running = int(found[1]) if found else None, {}, True
        elif "Rank" in text and (rank := _RANK.search(text)):
            self._ranks[int(rank[1])] = rank[2], rank[3]
        elif "busbw" in text and (header := _HEADER.search(text)):
            self._start(header[1], header[2].split())
        elif "Out of bounds values" in text or "Avg bus bandwidth" in text:
            if "FAILED" in text and "bounds" in text:
                self.remark("skipped", "nccl-tests' validation failed: the data that arrived were wrong")
            self._is_running, self.ends_well = False, self.unended and "Avg" in text
            self.close()
        elif self.run:
            self._pieces(text)
        elif "." in text and (head := _HEAD.search(text)) and _TIMING.search(text, head.end()):
            self._start("size count", ["redop", *["root"] * bool(_ROOT.match(text, head.end()))])
            self._is_running = False  # rows that were pasted without their header have no summary either
            self._pieces(text)
        elif self.unended and text == "#":
            self.ends_well = True

    def _start(self, first: str, columns: list[str]) -> None:
        if self.run:
            self.finish()
        self._columns, self._in_milliseconds, self._is_running = columns, first == "bytes N", True
        groups = len({group for group, _ in self._ranks.values()})
        ranks = (max(self._ranks) + 1) // groups if groups else None
        # A log from which ranks were trimmed may have lost hosts too.
        is_listed = groups == 1 and ranks == len(self._ranks)
        nodes = len({host for _, host in self._ranks.values()}) if is_listed else None
        self._possible = set(OPERATIONS)
        self.open(ranks=ranks, nodes=nodes, iterations=self._iterations, statistic="mean", pattern="collective")

    def _pieces(self, text: str) -> None:
        """A row is printed in pieces, and other text may land between them."""
        if head := _HEAD.search(text):
            self._drop_head()
            text = text[head.end() :]
            self._head = {"size": int(head[1]), "count": int(head[2]), "type": head[3], "redop": head[4]}
            self._head["rooted"] = "root" in self._columns and not text.startswith(" -1")
        start = 0
        while self._head and (timing := _TIMING.search(text, start)):
            self._add(self._head, timing)
            start = timing.start() + 1

    def _add(self, head: Row, timing: re.Match[str]) -> None:
        assert self.run
        size, rate = head["size"], float(timing[2])
        time = scaled(timing[1], 1e-3) if self._in_milliseconds else micro(timing[1])
        if "cputime" in self._columns:
            time = size / rate / 1e9 if rate >= 0.5 else None
        rounding = 0.02 + (5e-7 / time if time and self._in_milliseconds else 0)
        # Size over time must give the printed rate. That tells the row's own numbers from any others.
        if not time or abs(size / time / 1e9 - rate) > 0.011 + rounding * rate:
            return
        setting = " ".join(filter(None, [head["type"], head["redop"] != "none" and head["redop"]]))
        if self.run.rows and (size < self.run.rows[-1]["size"] or setting != self.run.shared["setting"]):
            self.open(**self.run.shared)
        self.run.shared["setting"] = setting
        bus = scaled(timing[3], 1e9)
        self.run.rows.append({"size": size, "time": time, "bandwidth": size / time, "bus_bandwidth": bus or None})
        self._possible = {name for name in self._possible if self._could_be(name, head, timing)}
        self.run.shared |= self._named()
        self._head = None

    def _could_be(self, name: str, head: Row, timing: re.Match[str]) -> bool:
        assert self.run
        operation, ranks = OPERATIONS[name], self.run.shared["ranks"]
        if operation.reduces != (head["redop"] not in {None, "none"}) or operation.rooted != head["rooted"]:
            return False
        if name == "alltoall" and self._columns == ["time"]:
            return False  # where columns went by operation, alltoall had a blank `redop`
        if timing[4] != "N/A" and timing[5] and not self.unended and (timing[5] == "N/A") != (name in _NEVER_IN_PLACE):
            return False
        if not ranks or ranks == 1:
            return True
        bits = {"half": 16, "float": 32, "double": 64, "int": 32, "char": 8}.get(head["type"])
        width = (bits or int(re.findall(r"\d{1,2}", head["type"])[0])) // 8
        if head["size"] and operation.split != (head["size"] > head["count"] * width):
            return False
        expected = operation.factor(ranks) * float(timing[2])
        return abs(expected - float(timing[3])) < 0.02 + 0.005 * expected

    def _named(self) -> Row:
        """The operation that the log names, or else the one that fits its rows, its command or its file's name."""
        program = _BY_SPELLING.get((self._program or "").replace("_", ""), self._program)
        spelt = re.findall(
            "|".join(sorted(_BY_SPELLING, key=len)[::-1]), re.sub("[_-]", "", PurePath(self.name).name.lower())
        )
        hints = [program, *(_BY_SPELLING[each] for each in spelt)]
        if self._is_declared:
            name = program
        elif len(self._possible) == 1:
            [name] = self._possible
        else:
            name = next((hint for hint in hints if hint in self._possible), None)
        benchmark = name and f"{OPERATIONS[name].program if name in OPERATIONS else name}_perf"
        return {"collective": name, "benchmark": benchmark}

    def _drop_head(self) -> None:
        if self._head and self.unended:
            self.cut()
        elif self._head:
            self.remark("skipped", "skipped a row whose time is missing, or disagrees with its bandwidth")
        self._head = None

    def close(self) -> None:
        self._drop_head()
        if self.run and self._is_declared:
            self._program, self._is_declared = None, False
        self.run = None

    def finish(self) -> None:
        if self._is_running:
            self.remark("ended", "nccl-tests stopped before its summary, 'Avg bus bandwidth'")
        self._is_running = False
        self.close()
