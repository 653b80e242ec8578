"""Who sends to whom in one exchange of a timestep.

A route answers for any senders, so a prediction can look at a few nodes of a large machine, and a simulation at all.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fabriclab.core.parameters import Array

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Team:
    """The ranks of a job that hold atoms, or else those that do only PME. A PME rank follows those that it serves."""

    particle_ranks: int
    pme_ranks: int = 0
    is_pme: bool = False

    @property
    def size(self) -> int:
        return self.pme_ranks if self.is_pme else self.particle_ranks

    def server_of(self, members: Array) -> Array:
        """The place, among the PME ranks, of the one that serves each of these particle ranks."""
        return (members * self.pme_ranks + self.pme_ranks // 2) // self.particle_ranks

    def first_served_by(self, members: Array) -> Array:
        return np.maximum(-((self.pme_ranks // 2 - members * self.particle_ranks) // self.pme_ranks), 0)

    def rank_of(self, members: Array) -> Array:
        """From places in the team to MPI ranks."""
        return members + (self.first_served_by(members + 1) if self.is_pme else self.server_of(members))

    def other(self) -> "Team":
        return Team(self.particle_ranks, self.pme_ranks, not self.is_pme)


class Messages(NamedTuple):
    """A row for each sender. A message's bytes are its `weight` times the exchange's size, and 0 is no message."""

    targets: Array
    weights: Array


class Route(Protocol):
    @property
    def team(self) -> Team:
        """The senders."""

    def __hash__(self) -> int:
        """Routes are frozen, so that what is worked out for one can be kept."""

    def messages(self, members: Array) -> Messages:
        """What these members of the team send, some of it perhaps to themselves."""


@dataclass(frozen=True)
class Shift:
    """To the domain that is `step` further along one axis of a grid, in which the last axis is numbered fastest.

    Where the box is not evenly filled, `by_layer` has the weight of a sender in each layer along that last axis.
    """

    team: Team
    grid: tuple[int, ...]
    axis: int
    step: int
    periodic: bool = True
    by_layer: tuple[float, ...] = (1,)

    def messages(self, members: Array) -> Messages:
        length, stride = self.grid[self.axis], math.prod(self.grid[self.axis + 1 :])
        here = members // stride % length
        there = here + self.step
        targets = self.team.rank_of(members + (there % length - here) * stride)
        weights = np.array(self.by_layer, float)[members % len(self.by_layer)]
        return Messages(targets[:, None], (weights * (self.periodic | (there % length == there)))[:, None])

    def reversed(self) -> "Shift":
        """Each message's answer."""
        by_layer = np.roll(self.by_layer, self.step * (self.axis == len(self.grid) - 1))
        return Shift(self.team, self.grid, self.axis, -self.step, self.periodic, tuple(by_layer.tolist()))


@dataclass(frozen=True)
class AllToAll:
    """To all the other domains along one axis of such a grid."""

    team: Team
    grid: tuple[int, ...]
    axis: int

    def messages(self, members: Array) -> Messages:
        length, stride = self.grid[self.axis], math.prod(self.grid[self.axis + 1 :])
        here = (members // stride % length)[:, None]
        targets = self.team.rank_of(members[:, None] + ((here + np.arange(length)) % length - here) * stride)
        return Messages(targets, np.ones(targets.shape))


@dataclass(frozen=True)
class Handover:
    """From each particle rank to the PME rank that serves it, or from each PME rank to all those that it serves."""

    team: Team

    def messages(self, members: Array) -> Messages:
        others = self.team.other()
        if not self.team.is_pme:
            return Messages(others.rank_of(self.team.server_of(members))[:, None], np.ones((len(members), 1)))
        first, end = self.team.first_served_by(members), self.team.first_served_by(members + 1)
        served = first[:, None] + np.arange((end - first).max())
        return Messages(others.rank_of(served), (served < end[:, None]) * 1.0)


@dataclass(frozen=True)
class Blocks:
    """A mesh cut into a block for each rank: so many `cuts` along each axis, with neighbours `strides` ranks apart.

    With `vacuum`, the mesh is so many times as high as the box, and the top blocks have all that is above it.
    """

    cuts: Triple
    strides: Triple
    vacuum: float = 1

    def edges(self, axis: int, points: int) -> Array:
        filled = points / self.vacuum if axis == 2 else points
        return np.append(np.floor(np.arange(self.cuts[axis]) * filled / self.cuts[axis]), points)


@dataclass(frozen=True)
class Remap:
    """From one way of cutting a mesh to another. A message's weight is the points that two blocks have in common."""

    team: Team
    mesh: Triple
    before: Blocks
    after: Blocks

    def messages(self, members: Array) -> Messages:
        targets, points = np.zeros((len(members), 1), int), np.ones((len(members), 1))
        for axis, length in enumerate(self.mesh):
            own, edges = members // self.before.strides[axis] % self.before.cuts[axis], self.after.edges(axis, length)
            low, high = (self.before.edges(axis, length)[own + side][:, None] for side in (0, 1))
            first = np.searchsorted(edges, low, side="right") - 1
            blocks = first + np.arange(max((np.searchsorted(edges, high) - first).max(), 1))
            start, end = (edges[np.minimum(blocks + side, len(edges) - 1)] for side in (0, 1))
            common = np.maximum(np.minimum(end, high) - np.maximum(start, low), 0)
            targets = (targets[:, :, None] + blocks[:, None] * self.after.strides[axis]).reshape(len(members), -1)
            points = (points[:, :, None] * common[:, None]).reshape(len(members), -1)
        return Messages(targets, points)


def sent(route: Route, members: Array) -> Messages:
    """A route's messages, without those of a rank to itself, which MPI never sees."""
    targets, weights = route.messages(members)
    return Messages(targets, weights * (targets != route.team.rank_of(members)[:, None]))
