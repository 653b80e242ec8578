"""Each collective for ranks that arrive at different times: from when each is ready to when it is done."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fabriclab.core.parameters import Array
from fabriclab.engine.records import i4, record
from fabriclab.mpi.formulas import costs as cost
from fabriclab.mpi.formulas.costs import Costs

_TERMS = {"s": cost.s, "w": cost.w, "r": cost.r, "x": cost.x, "a": cost.a}
_ROUND = record((" ".join(_TERMS) + " waits", float))
_CLOCKS = record(("cpu sending receiving freed posted", float))
_STAND_INS = 32  # for the ranks of an algorithm of P rounds

# Each rank's target, or -1, and the bytes.
Rounds = Iterable[tuple[Array, float]]


class Job(NamedTuple):
    costs: Costs
    size: float
    per_node: int

    def terms(self, sizes: Sequence[float]) -> Array:
        """The parts of a message's time: a row for each size, and a column each for within and between nodes."""
        column = np.asarray(sizes, float)[:, None]
        sheet, terms = self.costs.at(column, np.arange(2)), np.empty((len(sizes), 2), _ROUND)
        for name, symbol in _TERMS.items():
            terms[name] = sheet[symbol]
        terms["waits"] = column > sheet[cost.S]
        return terms


def _recurrence(ready: Array, to: Array, terms: Array, per_node: int, blocking: bool = True) -> Array:
    from fabriclab.mpi.kernels.staggered_arrivals import Pass, finish_times

    source = np.full(to.shape[::-1], -1, i4)
    for at, targets in enumerate(to):
        source[targets[targets >= 0], at] = np.flatnonzero(targets >= 0)
    arrival, taken = np.full((2, *source.shape), np.inf)
    return finish_times(
        ready, to, Pass(terms, source, arrival, taken, np.zeros(len(ready), _CLOCKS), per_node), blocking
    )


def _through(ready: Array, job: Job, *parts: Rounds) -> Array:
    rounds = [(to.astype(i4), size) for part in parts for to, size in part]
    if not rounds:
        return ready
    to, terms = np.array([to for to, _ in rounds]), job.terms([size for _, size in rounds])
    if job.per_node > 1:  # a rank gets its share of the NIC
        node = np.arange(len(ready)) // job.per_node
        crossing = [np.bincount(node, (each >= 0) & (each // job.per_node != node)).max() for each in to]
        terms["x"][:, 1] *= np.maximum(crossing, 1)
    return _recurrence(ready, to, terms, job.per_node)


def _round_the_ring(
    ready: Array, job: Job, size: float, laps: int = 1, moving: bool = False, blocking: bool = True
) -> Array:
    """P - 1 rounds a lap. A few ranks stand in for many: each is as late as its block, and slower in proportion."""
    count, few = len(ready), min(len(ready), _STAND_INS)
    block = np.arange(count) * few // count
    distances = np.arange(1, few) if moving else np.ones(laps * (few - 1), int)
    to = ((np.arange(few) + distances[:, None]) % few).astype(i4)
    terms = job.terms([size]).repeat(len(to), axis=0)
    terms[:, 0] = terms[:, int(count > job.per_node)]
    terms[:, 1] = terms[:, 0]
    terms["x"] *= max(1, job.per_node * (count - job.per_node) / (count - 1)) if moving else 1
    for name in _TERMS if blocking else "srx":
        terms[name] *= (count - 1) / (few - 1)
    latest = np.maximum.reduceat(ready, np.searchsorted(block, np.arange(few)))
    return _recurrence(latest, to, terms, 1, blocking)[block]


def _queued(arrivals: Array, spacing: Array) -> Array:
    """When each of a line is served, if each holds up the next by its `spacing`."""
    ahead = np.cumsum(spacing) - spacing
    return np.maximum.accumulate(arrivals - ahead) + ahead


def _root_terms(ready: Array, job: Job) -> Any:
    return job.terms([job.size])[0, (np.arange(1, len(ready)) >= job.per_node).astype(int)].view(np.recarray)


def _fan_out(ready: Array, job: Job) -> Array:
    each, others = _root_terms(ready, job), ready[1:]
    if not each.waits[0]:
        start = ready[0] + _queued(np.zeros(len(each)), np.maximum(each.s, each.x))
        return np.append(start[-1] + each.s[-1], np.maximum(start + each.w, others) + each.r)
    held = np.maximum(each.s, each.x) + each.a if each.a[0] else np.maximum(each.s, each.w)
    lead = each.a / 2 if each.a[0] else each.w  # how long before its receive a send may start without waiting
    start = _queued(np.maximum(others - lead, ready[0]), np.maximum(held, each.x))
    return np.append(start[-1] + held[-1], start + each.a + each.w + each.r)


def _fan_out_at_once(ready: Array, job: Job) -> Array:
    """With a handshake, the ranks are served in the order of their answers."""
    each, others = _root_terms(ready, job), ready[1:]
    spacing, start = np.maximum(each.s, each.x), np.empty(len(each))
    answers = np.maximum(others, ready[0] + each.a / 2) + each.a / 2 if each.a[0] else np.full(len(each), ready[0])
    order = np.argsort(answers, kind="stable")
    start[order] = _queued(answers[order], spacing[order])
    heard = np.maximum(start + each.w, others)
    root = start + (spacing if each.a[0] else each.s)
    return np.append(max(root.max(), heard.max() * (each.waits[0] and not each.a[0])), heard + each.r)


def _fan_in(ready: Array, job: Job, in_turn: bool) -> Array:
    each, others = _root_terms(ready, job), ready[1:]
    heard = np.maximum(others + (each.a / 2 if each.a[0] else each.w), ready[0])
    order = np.arange(len(each))[::-1] if in_turn and each.a[0] else np.argsort(heard, kind="stable")
    spacing = (
        each.a / 2 + each.w + each.r if in_turn and each.a[0] else np.maximum(each.s if each.a[0] else each.r, each.x)
    )
    turn = np.empty(len(each))
    turn[order] = _queued(heard[order], spacing[order])
    last = (turn + (each.a / 2 + each.w if each.a[0] else 0) + each.r).max()
    if each.a[0]:
        return np.append(last, (turn if in_turn else heard) + each.a / 2 + np.maximum(each.s, each.x))
    if in_turn:  # a receive is posted only once those before it are complete
        turn = np.maximum.accumulate(turn[::-1])[::-1]
    return np.append(last, np.maximum(others + each.s, turn * each.waits))


def _powers(count: int) -> Array:
    return 2 ** np.arange((count - 1).bit_length())


def _down(place: Array, count: int, size: float, stride: int = 1) -> Iterator[tuple[Array, float]]:
    """`place` is each rank's in a tree of `count`, or -1."""
    rank = np.arange(len(place))
    for far in _powers(count):
        child = rank + far * stride
        yield np.where((place >= 0) & (place < far) & (place + far < count) & (child < len(rank)), child, -1), size


def _up(place: Array, count: int, size: float, stride: int = 1, growing: bool = False) -> Iterator[tuple[Array, float]]:
    for far in _powers(count):
        parent = np.where((place > 0) & (place & -place == far), np.arange(len(place)) - far * stride, -1)
        short = growing & (place + far > count) & (parent >= 0)
        yield np.where(short, -1, parent), size * (far if growing else 1)
        if short.any():
            yield np.where(short, parent, -1), size * (count - place[short][0])


def _backwards(rounds: Rounds) -> Iterator[tuple[Array, float]]:
    for to, size in reversed(list(rounds)):
        back = np.full(len(to), -1)
        back[to[to >= 0]] = np.flatnonzero(to >= 0)
        yield back, size


def _butterfly(place: Array, count: int, size: float, algorithm: str, rooted: bool = False) -> Rounds:
    """Exchanges between ranks whose numbers differ in one bit, once the extra ranks are folded away."""
    width = 1 << count.bit_length() - 1
    rank_at, extra = np.flatnonzero(place >= 0), count - width
    numbers = np.arange(width)
    players = rank_at[np.where(numbers < extra, 2 * numbers + (not rooted), numbers + extra)]

    def sent(senders: Array, targets: Array, amount: float) -> tuple[Array, float]:
        to = np.full(len(place), -1)
        to[senders] = targets
        return to, amount

    fold = [sent(rank_at[int(rooted) : 2 * extra : 2], players[:extra], size)] * bool(extra)
    halves = algorithm == "rabenseifner"
    swaps = [
        sent(players, players[numbers ^ far], np.ceil(size / 2 / far) if halves else size) for far in _powers(width)
    ]
    if rooted:
        merges = (sent(players[far : 2 * far], players[:far], np.ceil(size / 2 / far)) for far in _powers(width)[::-1])
        return [*fold, *swaps, *merges]
    return [*fold, *swaps, *swaps[::-1] * halves, *_backwards(fold)]


def _node_aware(collective: str, ready: Array, job: Job) -> Array:
    node, place = np.divmod(np.arange(len(ready)), job.per_node)
    within = place, min(len(ready), job.per_node), job.size
    leaders = np.where(place == 0, node, -1), int(node[-1]) + 1, job.size
    if collective == "bcast":
        return _through(ready, job, _down(*leaders, job.per_node), _down(*within))
    if collective == "reduce":
        return _through(ready, job, _up(*within), _up(*leaders, job.per_node))
    return _through(ready, job, _up(*within), _butterfly(*leaders, "recursive_doubling"), _down(*within))


def finish_times(collective: str, algorithm: str, ready: Array, job: Job) -> Array:
    count, size = len(ready), job.size
    rank, block = np.arange(count), np.ceil(size / count)
    match collective, algorithm:
        case _ if count == 1:
            return ready
        case _, "node_aware":
            return _node_aware(collective, ready, job)
        case _, "recursive_doubling" | "rabenseifner":
            return _through(ready, job, _butterfly(rank, count, size, algorithm, rooted=collective == "reduce"))
        case "allgather", "bruck":
            return _through(
                ready, job, (((rank - far) % count, min(far, count - far) * block) for far in _powers(count))
            )
        case _, "dissemination" | "bruck":
            return _through(
                ready, job, (((rank + far) % count, np.sum(rank & far > 0) * size) for far in _powers(count))
            )
        case _, "ring":
            return _round_the_ring(ready, job, block, laps=2 if collective == "allreduce" else 1)
        case _, "scatter_allgather_ring":
            return _round_the_ring(_through(ready, job, _backwards(_up(rank, count, block, growing=True))), job, block)
        case "alltoall", _:
            return _round_the_ring(ready, job, size, moving=True, blocking=algorithm == "pairwise")
        case _, "binomial_far_first":
            return _through(ready, job, _backwards(_up(rank, count, size)))
        case _, "linear_nonblocking":
            return _fan_out_at_once(ready, job)
        case "bcast", _:
            return _through(ready, job, _down(rank, count, size)) if algorithm == "binomial" else _fan_out(ready, job)
        case _, "binomial":
            return _through(ready, job, _up(rank, count, size, growing=collective == "gather"))
        case "reduce" | "gather", _:
            return _fan_in(ready, job, in_turn=collective == "reduce")
        case _:
            return _fan_out(_fan_in(ready, job, in_turn=collective == "allreduce"), job)
