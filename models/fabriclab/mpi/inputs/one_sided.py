"""An epoch of one-sided operations, and the target that it addresses. Times are in seconds, sizes in bytes."""

from typing import Literal, NamedTuple

Operation = Literal["put", "get", "accumulate"]
Synchronisation = Literal["fence", "pscw", "lock"]
Implementation = Literal["emulated", "native"]
Attention = Literal["listening", "polling", "interrupts"]


class Epoch(NamedTuple):
    operation: Operation
    synchronisation: Synchronisation
    implementation: Implementation
    size: int
    operations: int
    ranks: int  # that take part in a fence


class Target(NamedTuple):
    attention: Attention  # how it hears of a request
    poll_interval: float
    poll_cv: float  # the interval's standard deviation over its mean
    interrupt_cost: float
    accumulate_rate: float
