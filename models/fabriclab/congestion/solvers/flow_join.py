"""A joining flow in the fluid model: two senders at different distances from one bottleneck."""

import math

import numpy as np
import pandas as pd

from fabriclab.congestion.formulas import flow_join as f
from fabriclab.congestion.formulas.links import C_real, t_ack, t_data
from fabriclab.congestion.inputs.scenarios import SLOWED, JoinTimes
from fabriclab.congestion.inputs.settings import PAYLOAD, Settings
from fabriclab.congestion.solvers import fluid
from fabriclab.core.formulas import Sheet


def outcome(settings: Settings, sheet: Sheet) -> dict[str, float]:
    """The metrics that are read off the fluid's trace. `sheet` has the algebra at a single point."""
    steps = _solve(settings, sheet)
    time, rate, left = (steps[name].to_numpy() for name in ("time", "rate_a", "left"))
    slowed = time[(time > 0) & (rate < SLOWED * rate[time < 0].mean())]
    return {
        "peak_queue": steps["queue"].max(),
        "reaction_time": slowed.min(initial=math.inf),
        "utilisation": min(1.0, np.ptp(left[time >= 0]) / np.ptp(time[time >= 0]) / float(sheet[C_real])),
    }


def trace(settings: Settings, sheet: Sheet) -> pd.DataFrame:
    """The queue and both senders' rates, at the times at which the simulator samples them."""
    steps, samples = _solve(settings, sheet), JoinTimes(settings).samples
    columns = {name: np.interp(samples, steps["time"], steps[name]) for name in ("queue", "rate_a", "rate_b")}
    return pd.DataFrame({"time": samples, **columns})


def timeline(settings: Settings, sheet: Sheet) -> pd.DataFrame:
    """When the news of the queue reaches each node. Node 0 is the sender, and the last is the receiver."""
    switches, bottleneck = int(sheet[f.n]), int(sheet[f.j])
    packet, ack = float(sheet[t_data]), float(sheet[t_ack])
    turns_back_at = bottleneck if settings.scheme.feedback == "ack_telemetry" else switches + 1
    nodes = [*range(bottleneck, turns_back_at), *range(turns_back_at, -1, -1)]
    onward = np.diff(nodes) > 0
    names = ["sender", *(f"switch {each}" for each in range(1, switches + 1)), "receiver"]
    carriers = ["", *np.where(onward, "data", "ack")]
    times = np.cumsum([packet / 2, *(settings.link_delay + np.where(onward, packet, ack))])
    return pd.DataFrame({"node": nodes, "name": [names[each] for each in nodes], "carrier": carriers, "time": times})


def _solve(settings: Settings, sheet: Sheet) -> pd.DataFrame:
    """A row for each step of the fluid model round the onset, which is at time 0."""
    switches, at, capacity = float(sheet[f.n]), float(sheet[f.j]), float(sheet[C_real])
    back, news = float(sheet[f.t_back]), float(sheet[f.t_news])
    times, link = JoinTimes(settings), settings.link_delay + float(sheet[t_data])
    sizes = times.sizes * (PAYLOAD + settings.header) / PAYLOAD
    nearer = (at - 1) * (settings.link_delay + settings.ack / capacity)  # the joiner's news has fewer links to cross
    groups = (
        fluid.Group(1, start=0, size=sizes[0], to_port=at * link, to_ack=back, to_news=news),
        fluid.Group(1, start=times.join, size=sizes[1], to_port=link, to_ack=back - nearer, to_news=news - nearer),
    )
    solved = fluid.solve(settings, capacity, groups, until=times.join + link + times.window, last_hop=at == switches)
    after = solved.times - times.join - link
    columns = {
        "queue": solved.queue,
        "rate_a": solved.rates[0],
        "rate_b": solved.rates[1] * (after > -link),
        "left": solved.left,
    }
    return pd.DataFrame({"time": after, **columns})[(after > -times.before - link) & (after <= times.window)]
