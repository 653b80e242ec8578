"""Independent one-sided epochs, message by message. Every time is an array, with an element for each epoch."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from fabriclab.core.simulation import Run
from fabriclab.engine import loggops
from fabriclab.engine.collectives import Call, rounds_of

if TYPE_CHECKING:
    from fabriclab.mpi.one_sided import OneSided

Cost = SimpleNamespace  # a regime's columns, and the message's bytes after the first


@dataclass
class _Host:
    """When its CPU and each direction of its NIC are free, and how long the CPU has worked."""

    cpu: Any = 0.0
    sending: Any = 0.0
    receiving: Any = 0.0
    busy: Any = 0.0

    def work(self, seconds: float, since: Any = 0) -> None:
        self.cpu, self.busy = np.maximum(self.cpu, since) + seconds, self.busy + seconds

    def send(self, cost: Cost, copying: bool = True) -> Any:
        """Returns when the message arrives."""
        start = np.maximum(self.cpu, self.sending)
        self.work(cost.overhead + copying * cost.bytes * cost.overhead_per_byte, start)
        self.sending = start + cost.gap + cost.bytes * cost.gap_per_byte
        return start + cost.overhead + cost.latency + copying * cost.bytes * cost.latency_per_byte

    def receive(self, cost: Cost, arrival: Any) -> None:
        start = np.maximum(np.maximum(self.cpu, self.receiving), arrival)
        self.work(cost.overhead + cost.bytes * max(cost.overhead_per_byte, cost.gap_per_byte), start)
        self.receiving = start + cost.gap + cost.bytes * cost.gap_per_byte


class Epochs:
    def __init__(self, model: "OneSided", run: Run) -> None:
        self.model, self.run, self.wires = model, run, model.wires()
        self.data, self.empty = self._cost(model.size), self._cost(0)
        self.origin, self.target = _Host(), _Host()
        # One long round of polls serves every epoch. `phase` is how far into it the target was when it last left MPI.
        shape = 1 / max(model.poll_cv, 1e-6) ** 2
        self.polls = np.cumsum(run.rng.gamma(shape, model.poll_interval / shape, 10 * run.length + 1000))
        self.phase = np.sort(run.rng.uniform(0, self.polls[-1], run.length))  # so that searches stay in the cache

    def _cost(self, size: int) -> Cost:
        row = np.flatnonzero(self.wires.remote["min_size"] <= max(size, 1))[-1]
        return Cost(bytes=max(size - 1, 0), **{name: column[row] for name, column in self.wires.remote.items()})

    def measured(self) -> dict[str, float]:
        model, origin, empty = self.model, self.origin, self.empty
        native = model.implementation == "native"
        around = 0.0  # what the epoch takes besides the origin's own doings
        if model.synchronisation == "fence":
            barrier = rounds_of("barrier", "dissemination", Call(model.ranks, 0))
            around = 2 * loggops.play(barrier, np.zeros((0, model.ranks)), self.wires).finish.max()
        elif model.synchronisation == "pscw":
            origin.receive(empty, _Host().send(empty))
        elif native:
            origin.receive(empty, origin.send(empty) + empty.latency)
        else:
            self._ask()
        start, busy = origin.cpu, origin.busy
        if native and model.operation != "accumulate":
            self._by_nic()
        else:
            self._get() if model.operation == "get" else self._put()
        overlap = 1 - np.divide(np.mean(origin.busy - busy), np.mean(origin.cpu - start))
        if model.synchronisation == "pscw":
            arrival, origin = origin.send(empty), _Host()
            origin.receive(empty, arrival)
        elif model.synchronisation == "lock" and native:
            origin.work(empty.overhead)
        return {"time": around + np.mean(origin.cpu), "overlap": overlap, "target_time": np.mean(self.target.busy)}

    def _attend(self, arrival: Any) -> None:
        """The target computes until it hears of a request."""
        if self.model.target == "interrupts":
            self.target.work(self.model.interrupt_cost, arrival)
        elif self.model.target == "polling":
            phase = (self.phase + np.maximum(arrival - self.target.cpu, 0)) % self.polls[-1]
            self.phase = self.polls[np.searchsorted(self.polls, phase)]
            self.target.cpu = np.maximum(arrival, self.target.cpu) + self.phase - phase

    def _ask(self) -> None:
        self._attend(arrival := self.origin.send(self.empty))
        self.target.receive(self.empty, arrival)
        self.origin.receive(self.empty, self.target.send(self.empty))

    def _issued(self, cost: Cost, copying: bool = True) -> list[Any]:
        return [self.origin.send(cost, copying) for _ in self.run.chunks(self.model.operations, 1, self.run.length)]

    def _by_nic(self) -> None:
        """Whichever way the data go, the origin's CPU only posts the operations, and reads that the last is done."""
        data, wire = self.data, 0.0
        for arrival in self._issued(
            data if self.model.operation == "put" else Cost(**vars(data) | {"bytes": 0}), False
        ):
            start = np.maximum(wire, arrival)
            wire = start + data.gap + data.bytes * data.gap_per_byte
        self.origin.work(data.overhead, start + data.bytes * data.gap_per_byte + data.latency)

    def _get(self) -> None:
        requests, replies = self._issued(self.empty), []
        self._attend(requests[0])
        for arrival in requests:
            self.target.receive(self.empty, arrival)
            replies.append(self.target.send(self.data))
        for arrival in replies:
            self.origin.receive(self.data, arrival)

    def _put(self) -> None:
        model = self.model
        if asks := model.handshake and model.size > model.eager_limit:
            self._ask()
        arrivals = self._issued(self.data)
        if not asks:
            self._attend(arrivals[0])
        for arrival in arrivals:
            self.target.receive(self.data, arrival)
            self.target.work(model.size / model.accumulate_rate if model.operation == "accumulate" else 0)
        self.origin.receive(self.empty, self.target.send(self.empty))
