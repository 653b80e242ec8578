"""What a topology's shared links mean to a model that sends its own messages over them, such as a collective."""

from typing import NamedTuple

from fabriclab.core.parameters import Array, Numeric
from fabriclab.topology.solvers.loads import Profile, usual_days


class Contention(NamedTuple):
    """A round takes `factor` times as long as the busiest node's bytes would on one link, and `latency` more."""

    factor: Numeric
    latency: Numeric


class Steps(NamedTuple):
    """The steps of a collective that leave a node, with an element for each. Bytes are for a size of 1."""

    times: Array  # how often the step comes
    largest: Array  # the bytes of its largest message
    node_bytes: Array  # the bytes that its busiest node moves
    factors: Array  # as in `Contention`
    mean_latency: Array
    worst_latency: Array


def contended_steps(profile: Profile, link_rate: float, per_hop: float) -> Steps:
    """The contention that each step meets on a mean day."""
    return Steps(
        times=profile.times,
        largest=profile.largest,
        node_bytes=profile.node_bytes,
        factors=usual_days(profile.busy).mean(axis=0) * link_rate / profile.node_bytes,
        mean_latency=usual_days(profile.mean_hops).mean(axis=0) * per_hop,
        worst_latency=usual_days(profile.most_hops).mean(axis=0) * per_hop,
    )
