"""Tenants' latencies without simulating: a mean-value analysis of the scheduler's rounds, then a sum of distributions.

Distributions are Fourier transforms over a grid of times, so that a product adds independent waits.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import betaln

from fabriclab.core.parameters import Array, Numeric
from fabriclab.core.queueing import binomial_pmf, poisson_pmf
from fabriclab.rnic.inputs.tenants import WEIGHTED, Workload

_BINS = 4096  # in the grid of times
_TINY = 1e-12  # keeps a divisor from being zero


def _latencies(work: Workload, shares: Array, count: int) -> Iterator[tuple[int, "_Latency"]]:
    """The latency of each of the first `count` rows, except those that starve or fall ever further behind."""
    for level in np.unique(work.level[:count]):
        if shares[work.level == level].any():
            rounds = Rounds(work, shares, level)
            for at in np.flatnonzero((rounds.rows < count) & (rounds.backlogged | ~rounds.wants_more)).tolist():
                yield rounds.rows[at], _Latency(rounds, at)


def quantiles(work: Workload, shares: Array, count: int) -> Array:
    """The medians and the 99th percentiles of the first `count` rows."""
    result = np.full((2, count), math.inf)
    for row, latency in _latencies(work, shares, count):
        result[:, row] = latency.quantiles(0.5, 0.99)
    return result


def caveats(work: Workload, shares: Array, count: int) -> set[str]:
    """Why the quantiles of the first `count` rows may be far off."""
    return {latency.caveat() for _, latency in _latencies(work, shares, count)} - {""}


class Rounds:
    """One level of the scheduler, as a connection of each of its rows finds it. Higher levels only slow it down.

    Each array has an element for each row of the level, and describes one connection of that row:

    - `cost`: the time to send a message, and `load`: the share of the level's time that the connection sends.
    - `wants_more`: whether it asks for more than it gets, so that it always has something to send.
    - `active`: the chance that it has something to send, and `waiting`: that it also waits for its turn.
    - `allowed`: the longest turn that it may take, and `turn`: the one that it takes on average.
    - `gap`: the time between two of its turns, and `steady`: the part of that from rows that want more.
    - `first_wait`: the time from waking to its first turn, and `service`: a message's time with its gaps.
    """

    def __init__(self, work: Workload, shares: Array, level: int) -> None:
        self.rows = rows = np.flatnonzero(work.level == level)
        room, lower = 1 - shares[work.level < level].sum(), work.level > level
        self.count, self.weight, self.tenant = work.connections[rows], work.connection_weight[rows], work.tenant[rows]
        self.cost, self.load = work.message_time[rows] / room, shares[rows] / room / self.count
        self.budget = work.budget[rows] / room if level == WEIGHTED else None
        self.least = work.message_time[rows]
        self.backlogged = np.isinf(work.offered_rate[rows])
        self.wants_more = work.wanting(shares)[rows]
        self.others = self.count - np.eye(len(rows))
        self.packet = self.cost / work.packets[rows]
        # The packets of lower levels, and the chance that this level's first message finds each on the wire.
        self.blocking = work.first_time[lower], shares[lower] / max(1 - shares[~lower].sum(), _TINY)
        self._settle()

    def _settle(self) -> None:
        """Little's law for each connection, with what it finds in the others taken from their time averages."""
        arrivals, load = self.load / self.cost, self.load
        self.active = np.where(self.wants_more, 1, load)
        self.gap = first_wait = np.zeros(len(load))
        for _ in range(300):
            self.allowed = self.packet
            if self.budget is not None:
                sharing = np.bincount(self.tenant, self.count * self.active * self.weight)[self.tenant]
                self.allowed = self.budget * self.weight / (sharing + (1 - self.active) * self.weight)
            self.batch = self.cost * (1 + arrivals * first_wait) / np.maximum(1 - load, _TINY)
            self.turn = np.where(self.wants_more, self.allowed, np.minimum(self.allowed, self.batch))
            turns = load / self.turn
            self.waking = np.minimum(1, (1 - self.active) * arrivals / turns)  # the share of turns that follow a sleep
            self.waiting = turns * (self.waking * first_wait + (1 - self.waking) * self.gap)
            self.waiting = np.where(self.wants_more, 1 - load, np.minimum(self.waiting, 1 - load))
            before, self.active = self.active, np.where(self.wants_more, 1, np.minimum(self.waiting + load, 1 - 1e-6))
            # A short visit finds another connection as it happens to be, and a long one sees it get its mean rate.
            brief = self.waking[:, None] / (self.waking[:, None] + self.waking + _TINY)
            keeping_up = np.minimum(1, np.outer(self.gap + self.turn, turns))
            self.present = np.where(self.wants_more, 1, brief * self.active + (1 - brief) * keeping_up)
            gap, self.gap = self.gap, (self.others * self.present) @ self.turn
            ahead = self.others * (np.where(self.wants_more, 1, self.waiting) * self.turn)
            serving = self.others * (np.where(self.wants_more, -1, 1) * load * self.turn / 2)
            first_wait = ahead.sum(axis=1) + serving.sum(axis=1) / np.maximum(1 - load, _TINY)
            if np.allclose([self.active, self.gap], [before, gap], rtol=1e-4, atol=0):
                break
        self.first_wait = first_wait
        self.steady = (self.others * self.wants_more) @ self.turn
        self.service = self.cost + self.cost / self.allowed * self.gap

    def crowd(self, row: int, count: float, chance: float) -> tuple[Array, Array]:
        """How many of a row's connections have a turn, and the chance of each number.

        Crowds feed on themselves, as in processor sharing, which makes the number beta-binomial. Backlogged
        connections dilute that, unless the tenant's budget is what holds the row back.
        """
        chance = min(max(chance, _TINY), 1 - 1e-9)
        diluted = self.steady[row] / self.turn[row] * (1 + self.waking[row] / (self.count[row] * self.load[row]))
        spare = 1 if self.budget is None else 1 - self.turn[row] / self.allowed[row]
        shape = min(1 + spare**2 * diluted, 1e6) / (1 - chance)
        mean, rest = count * chance, min(shape * (1 - chance) / chance, 1e12)
        numbers = _around(mean, 10 * math.sqrt(mean * (1 + mean / shape)) + 4, count)
        logs = betaln(numbers + shape, count - numbers + rest) - betaln(numbers + 1, count - numbers + 1)
        chances = np.exp(logs - logs.max())
        kept = chances > 1e-5
        return numbers[kept], chances[kept] / chances[kept].sum()

    def time_of(self, row: int, numbers: Numeric, viewer: int) -> Numeric:
        """The turns of so many of a row's connections, which cannot exceed their tenant's budget."""
        if self.budget is None:
            return numbers * self.turn[row]
        return numbers * np.minimum(self.batch[row], self.chunk(row, numbers, viewer))

    def chunk(self, row: int, numbers: Numeric, viewer: int) -> Array:
        """A connection's chunk, while so many of its row are active besides the viewer."""
        assert self.budget is not None
        same_tenant = (self.tenant == self.tenant[row]) * self.weight
        beside = np.delete(same_tenant * self.others[viewer] * self.active, row).sum() + same_tenant[viewer]
        return self.budget[row] * self.weight[row] / np.maximum(beside + numbers * self.weight[row], self.weight[row])


class _Latency:
    """The distribution of one row's latency."""

    def __init__(self, rounds: Rounds, row: int) -> None:
        self._rounds, self._row, self._others = rounds, row, rounds.others[row]
        self._intermittent = np.flatnonzero(
            ~rounds.wants_more & (self._others > 0)
        ).tolist()  # the rows that come and go
        self._crowds = {
            each: rounds.crowd(each, self._others[each], rounds.present[row, each]) for each in self._intermittent
        }
        # Peers are the other connections of the same row that have a turn.
        self._peers, self._peer_chances = self._crowds.pop(row, (np.zeros(1), np.ones(1)))
        self._turns = rounds.cost[row] / rounds.allowed[row]
        self._turns_by_peers = np.full(len(self._peers), self._turns)
        if rounds.budget is not None and not rounds.wants_more[row]:
            self._turns_by_peers = rounds.cost[row] / rounds.chunk(row, self._peers, row)
        self._gap_by_peers = rounds.steady[row] + rounds.time_of(row, self._peers, row)
        self._arrivals = 0 if rounds.backlogged[row] else rounds.load[row] / rounds.cost[row]
        self._busy = min(self._arrivals * rounds.service[row], 1 - 1e-6)

        crowded = sum(rounds.time_of(each, numbers[-1], row) for each, (numbers, _) in self._crowds.items())
        longest = rounds.cost[row] + math.ceil(self._turns_by_peers[-1]) * (self._gap_by_peers[-1] + crowded)
        if self._busy:
            longest += 6 * rounds.service[row] / (1 - self._busy) + rounds.blocking[0].max(initial=0)
        self._backlogs = [found for each in self._crowds if self._busy and (found := self._backlog(each))]
        self._step = 2 * (longest + sum(waits[-1] for waits, _ in self._backlogs)) / _BINS

    def quantiles(self, *shares: float) -> Array:
        rounds, row = self._rounds, self._row
        if self._busy and self._peer_chances @ (self._turns_by_peers > 1 + 1e-9) < 0.005:
            total, queued = self._points(rounds.cost[row]) * self._wait_for_a_turn(), self._uniform(rounds.service[row])
        else:
            service = self._service()
            total, queued = service * self._head_start(), self._residual(service)
        if self._busy:
            total *= (1 - self._busy) / (1 - self._busy * queued)  # Pollaczek and Khinchine
            total *= 1 + sum(chance * (self._uniform(time) - 1) for time, chance in zip(*rounds.blocking, strict=True))
        for waits, chances in self._backlogs:
            by_burst = self._points(waits, chances / waits / np.sum(chances / waits))
            total *= 1 + chances.sum() * (self._residual(by_burst) - 1)
        return np.maximum(rounds.least[row], self._step * np.argmax(self._below(total) >= np.c_[[*shares]], axis=1))

    def caveat(self) -> str:
        """Why the quantiles may be far off, if they may."""
        rounds, row = self._rounds, self._row
        crowded = rounds.gap[row]
        for each, (numbers, chances) in self._crowds.items():
            often = numbers[np.argmax(np.cumsum(chances) >= 0.99)]
            crowded += max(0, rounds.time_of(each, often, row) - chances @ rounds.time_of(each, numbers, row))
        in_a_burst = rounds.count[row] * self._arrivals * (rounds.cost[row] + self._turns * crowded)
        long_turns = any(
            rounds.load[each] > 0.2 and rounds.allowed[each] > 2 * rounds.cost[each] for each in self._crowds
        )
        if (crowded > 1.2 * rounds.gap[row] and in_a_burst > 0.25) or long_turns:
            return "beside another tenant's bursts, the predicted latency is rough; simulate it"
        if self._peer_chances @ self._peers > 1 and self._peer_chances @ self._turns_by_peers > 0.2:
            return "the tenant's connections crowd one another, so its tail may be half as long again; simulate it"
        lower, upper = self.quantiles(0.98, 0.995)
        return "the 99th percentile lies near a step, and a small change may move it far" * bool(upper > 1.45 * lower)

    def _backlog(self, other: int) -> tuple[Array, Array] | None:
        """The longest waits in another row's bursts, if those overload this row, and the chance to meet each.

        The queue builds as a fluid for as long as the crowd stays large, which is an M/D/1 busy period.
        """
        rounds, row = self._rounds, self._row
        numbers = np.arange(1, min(self._others[other], 256) + 1)
        own = rounds.count[row] * rounds.allowed[row] if rounds.budget is None else rounds.budget[row]
        theirs, load = rounds.time_of(other, numbers, row), rounds.count[row] * rounds.load[row]
        whole = own + theirs + rounds.steady[row]
        if not (slowed := own / whole < load).any():
            return None
        speeds = np.maximum(theirs / whole, (1 - load) * theirs / (theirs + rounds.steady[row]))
        loads = np.minimum(0.95, rounds.count[other] * rounds.load[other] / speeds)
        chances = np.append(1, np.cumprod(loads))
        chances[-1] /= 1 - loads[-1]
        chances = (chances / chances.sum())[1:] * slowed
        if (chance := chances.sum()) < 1e-4:
            return None
        left, speed, its_load = (np.average(each, weights=chances) for each in (own / whole, speeds, loads))
        messages = np.arange(1, 2000)
        # Borel's distribution of a busy period's messages, weighted by length.
        lengths = np.asarray(poisson_pmf(messages - 1, its_load * messages))
        kept = np.cumsum(lengths) - lengths < 0.998 * lengths.sum()
        affected = min(1, chance * (1 + (load - left) / max(1 - load, _TINY)))
        return messages[kept] * rounds.cost[other] / speed * (1 - left / load), affected * lengths[kept] / lengths.sum()

    def _service(self) -> Array:
        """The message's own time, and the gap before each of its turns."""
        rounds, row, turns = self._rounds, self._row, self._turns_by_peers
        whole = np.floor(turns + 1e-9)
        # Credit carries over between a backlogged connection's messages, and not over a sleep.
        one_more = np.maximum(0, turns - whole) if rounds.backlogged[row] else 1.0 * (turns > whole + 1e-9)
        gaps, chances = np.append(whole, whole + 1), np.tile(self._peer_chances, 2) * np.append(1 - one_more, one_more)
        total = self._points(gaps * np.tile(self._gap_by_peers, 2), chances * (gaps > 0)) * self._rounding()
        count = max(1, self._turns)
        for each, (numbers, its_chances) in self._crowds.items():
            # A crowd stays for about a busy period, so a long message meets several.
            stay = 2 / max(rounds.waking[each], _TINY) / (1 - min(0.99, rounds.count[each] * rounds.load[each])) - 1
            spells = max(1, round(count / stay))
            total *= self._points(count / spells * rounds.time_of(each, numbers, row), its_chances) ** spells
        return self._points(rounds.cost[row]) * (total + chances[gaps == 0].sum())

    def _wait_for_a_turn(self) -> Array:
        """Of a message that one turn will carry: the rest of the turn under way, and all those that are queued."""
        rounds, row = self._rounds, self._row
        serving = self._others * rounds.load / max(1 - rounds.load[row], _TINY)
        if (busy := min(1, serving.sum())) < _TINY:
            return self._points(0)
        queued = self._points(rounds.steady[row]) * self._rounding()
        total = queued * (self._head_start() - 1 + serving[rounds.wants_more].sum())
        for each in self._intermittent:
            chance = rounds.waiting[each] / max(busy - rounds.load[each], _TINY)
            numbers, chances = rounds.crowd(each, self._others[each], chance)
            every = self._points(rounds.time_of(each, numbers, row), chances)
            numbers, chances = rounds.crowd(each, self._others[each] - 1, chance)
            rest = self._points(rounds.time_of(each, numbers + 1, row) * numbers / (numbers + 1), chances)
            total = total * every + queued * serving[each] * self._uniform(rounds.turn[each]) * rest
            queued = queued * every
        # Messages that come while their connection waits go with it, and have waited only a part as long.
        riding = 1 - 1 / np.clip(1 + self._arrivals * rounds.first_wait[row] / busy, 1, max(1, 1 / self._turns))
        return 1 - busy + (1 - riding) * total + riding * busy * self._residual(total / busy)

    def _head_start(self) -> Array:
        """A connection that wakes finds a backlogged one part of the way through its turn."""
        rounds, total = self._rounds, self._points(0)
        for each in np.flatnonzero(rounds.wants_more) if self._busy else ():
            serving = self._others[each] * rounds.load[each] / max(1 - rounds.load[self._row], _TINY)
            total += serving * (self._uniform(rounds.turn[each]).conj() - 1)
        return total

    def _rounding(self) -> Array:
        """A chunk that is not a whole number of packets sends one more in some turns, and one fewer in the others."""
        rounds, total = self._rounds, self._points(0)
        for each in np.flatnonzero(rounds.wants_more & (rounds.turn != rounds.packet)):
            odd, count = math.ceil(self._turns) * rounds.turn[each] / rounds.packet[each] % 1, self._others[each]
            numbers = _around(count * odd, 5 * math.sqrt(count), count)
            chances = binomial_pmf(numbers, count, odd)
            total *= self._points((numbers - count * odd) * rounds.packet[each], chances / np.sum(chances))
        return total

    def _points(self, times: Numeric, chances: Numeric = 1) -> Array:
        """Each time is shared between its two nearest bins, which keeps the mean."""
        low, part = np.divmod(np.clip(np.atleast_1d(times) / self._step, -_BINS / 8, _BINS / 2), 1)
        bins = np.append(low, low + 1).astype(int) % _BINS
        return np.fft.rfft(np.bincount(bins, np.append(chances * (1 - part), chances * part), _BINS))

    def _uniform(self, width: float) -> Array:
        return np.fft.rfft(np.diff(np.clip(self._step * (np.arange(_BINS + 1) - 0.5) / width, 0, 1)))

    def _residual(self, spectrum: Array) -> Array:
        """What is left of such a time, at a random moment within it."""
        longer = np.maximum(0, 1 - 1e-9 - self._below(spectrum))
        longer[0] += _TINY
        return np.fft.rfft(longer / longer.sum(), _BINS)

    @staticmethod
    def _below(spectrum: Array) -> Array:
        """The cumulative distribution. The last eighth of the bins are times below zero, which count as zero."""
        return np.cumsum(np.roll(np.fft.irfft(spectrum), _BINS // 8))[_BINS // 8 :]


def _around(mean: float, reach: float, most: float) -> Array:
    """Up to 256 whole numbers within `reach` of the mean, none below 0 or above `most`."""
    return np.unique(np.linspace(max(0, mean - reach), min(most, mean + reach), 256).round())
