"""Which nodes a job runs on, in the order of its ranks."""

import os
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError, located, unknown
from fabriclab.core.parameters import Array, Choice, Number, is_many
from fabriclab.readers.csv import split_rows
from fabriclab.readers.tables import load_table
from fabriclab.readers.text import read_text

MOST_NODES = 2**20
POLICIES = ("packed", "spread", "random")
NODE = Number(None, "A node's number", whole=True, at_most=1e9)
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_IN_GROUP = re.compile(r"([0-9]{1,9}):([0-9]{1,9})")
_LIST = re.compile(r"[-\d\s,;:\[\]]+")


@dataclass(frozen=True, eq=False)
class Placement(Choice):
    """One of `POLICIES`, or nodes. These are kept as text, in ranges, so that they fit a table's cell."""

    @property
    def valid(self) -> str:
        return f"{', '.join(POLICIES)}, a list of nodes such as '0-15 32 40', group:count pairs, or the path of a file"

    def parse(self, value: Any) -> str:
        if isinstance(value, os.PathLike) or (isinstance(value, str) and _names_a_file(value)):
            return _read(value)
        if isinstance(value, pd.DataFrame):
            value = load_table(value, {"node": NODE}, ["node"])["node"]
        if is_many(value):
            if any(isinstance(each, str) and each in POLICIES for each in value):
                raise FabriclabError("only numbers can be arrays; use `sweep` to compare placements")
            return _written(np.array([NODE.parse(each) for each in value], int).ravel())
        if (text := str(value).strip().lower()) in POLICIES:
            return text
        if text[:1].isalpha():
            raise unknown("placement", value, [*POLICIES, "a list of nodes", "the path of a file"])
        words = _words(text)
        return " ".join(words) if words and all(map(_IN_GROUP.fullmatch, words)) else _written(nodes_in(text))

    def show(self, value: Any) -> str:
        return "none" if value is None else value if len(value) < 40 else f"{value[:36].rpartition(' ')[0]} ..."


def _names_a_file(text: str) -> bool:
    is_word = text.strip().lower() in POLICIES or _LIST.fullmatch(text)
    return not is_word and bool(re.search(r"[/\\]|\.[A-Za-z]", text) or os.path.exists(text))  # noqa: PTH110


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;\[\]]+", text)


def nodes_in(text: str) -> Array:
    """The nodes of a list such as `0-15 32 40`."""
    ranges = []
    for word in _words(text):
        if not (match := _RANGE.fullmatch(word)) or int(match[2] or match[1]) < int(match[1]):
            raise FabriclabError(f"{word!r} is no node; expected a number from 0, or a rising range such as 0-15")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    if sum(map(len, ranges)) > MOST_NODES:
        raise FabriclabError(f"the list has {sum(map(len, ranges))} nodes, and a network has at most {MOST_NODES}")
    return np.array([node for each in ranges for node in each], int)


def _read(path: Any) -> str:
    """A bare list, or a table with the column `node`, in the order of its column `rank` if it has one."""
    text = read_text(path)
    with located(path):
        cells = " ".join(cell for row in split_rows(text)[0] for cell in row.cells)
        if not re.search("[A-Za-z]", cells):
            return Placement(None, "").parse(cells)
        if listed := re.findall(r"(?:\b\d+:\d+ )+\d+:\d+\b", cells):  # as in leonardo_allocations.csv
            if listed[1:]:
                raise FabriclabError(f"there are {len(listed)} placements; give one, such as '{listed[0]}'")
            return Placement(None, "").parse(listed[0])
    table = load_table(path, {"node": NODE, "rank": NODE}, ["node"])
    with located(path):
        return _written((table.sort_values("rank", kind="stable") if "rank" in table else table)["node"].to_numpy(int))


def refuse_repeats(nodes: Array) -> None:
    if len(again := nodes[pd.Series(nodes).duplicated()]):
        raise FabriclabError(f"node {again[0]} is listed twice")


def refuse_unknown(nodes: Array, count: int) -> None:
    if len(beyond := nodes[nodes >= count]):
        raise FabriclabError(f"node {beyond[0]} is unknown; this network has the nodes 0 to {count - 1}")


def _written(nodes: Array) -> str:
    if not len(nodes):
        raise FabriclabError("the list of nodes is empty")
    refuse_repeats(nodes)
    breaks = np.flatnonzero(np.diff(nodes) != 1)
    ranges = zip(nodes[np.append(0, breaks + 1)], nodes[np.append(breaks, -1)], strict=True)
    return " ".join(f"{first}-{last}" if last > first else str(first) for first, last in ranges)


def _listed(placement: str, count: int, group_size: int | None) -> Array:
    """The nodes of a placement that is none of the `POLICIES`. A group, counted from 1, gives its first nodes."""
    if ":" not in placement:
        refuse_unknown(nodes := nodes_in(placement), count)
        return nodes
    if group_size is None:
        raise FabriclabError("group:count pairs are for a DragonflyPlus; list the nodes")
    taken: dict[int, int] = {}
    parts = []
    for group, wanted in (map(int, word.split(":")) for word in placement.split()):
        if not 0 <= (first := (group - 1) * group_size) < count:
            raise FabriclabError(f"group {group} is unknown; expected from 1 to {-(-count // group_size)}")
        before = taken.get(group, 0)
        taken[group] = before + wanted
        if taken[group] > (has := min(group_size, count - first)):
            raise FabriclabError(f"group {group} is asked for {taken[group]} nodes, and has {has}")
        parts.append(first + before + np.arange(wanted))
    return np.concatenate(parts)


def _chosen(policy: str, wanted: int, free: Array, seed: int) -> Array:
    """So many of the free nodes, in rising order, as a scheduler lists them."""
    if policy == "random":
        return np.sort(np.random.default_rng([seed, 3]).choice(free, wanted, replace=False))
    return free[:wanted] if policy == "packed" else free[np.arange(wanted) * len(free) // wanted]


class Allocation(NamedTuple):
    """The nodes of a machine that a job may use, and the order in which it takes them."""

    placement: str
    node_count: int
    group_size: int | None  # nodes in a group, if the machine has groups
    taken: Array  # the nodes that other jobs are known to have
    seed: int

    @property
    def is_listed(self) -> bool:
        """Whether the user has named the nodes, rather than a policy."""
        return self.placement not in POLICIES

    def listed(self) -> Array:
        with located("placement"):
            return _listed(self.placement, self.node_count, self.group_size)

    def room(self) -> int:
        """The most nodes that the job can have."""
        return len(self.listed()) if self.is_listed else self.node_count - len(self.taken)

    def nodes(self, wanted: int) -> Array:
        if self.is_listed:
            return self.listed()[:wanted]
        everything = np.arange(self.node_count)
        nodes = _chosen(self.placement, wanted, everything, self.seed)
        if np.isin(nodes, self.taken).any():
            return _chosen(self.placement, wanted, np.setdiff1d(everything, self.taken), self.seed)
        return nodes

    def refuse_taken(self) -> None:
        if self.is_listed and len(shared := np.intersect1d(self.listed(), self.taken)):
            raise FabriclabError(f"placement: node {shared[0]} belongs to another job")
