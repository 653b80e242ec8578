"""Where time jumps by more than the bytes or the ranks explain: `protocol_step` and `algorithm_cliff`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from fabriclab.advice.findings import Finding, finding
from fabriclab.advice.series import seconds, size

_STEP = 1.25  # a time that is this many times what the bytes explain is a jump
_CLIFF = 3.0  # a collective's jump by this factor suggests a change of algorithm
_SPIKE = 1.5  # a size that is this many times slower than both its neighbours stands apart
_LARGE_STEP = {"stream": 3, "collective": np.inf}  # streams jump more than ping-pongs, even when healthy
_ROUNDING = 3e-8  # a few of the last digits that the tools print
_MOST_NAMED = 4
_TRY_ALGORITHMS = (
    "The library probably changes algorithm here. Force each in turn (Open MPI: coll_tuned_*_algorithm; "
    "Intel MPI: I_MPI_ADJUST_*; NCCL: NCCL_ALGO and NCCL_PROTO), and move the switch to where they cross."
)


class Jump(NamedTuple):
    at: int  # the position of the smaller size
    factor: float  # beyond what the bytes explain; below 1 for a fall


def check_sizes(curve: pd.Series, title: str, pattern: str, is_repeated: bool) -> Iterator[Finding]:
    """`curve` is time by size. For a stream, that is the time between messages."""
    curve = curve[curve.index > 0].dropna()  # an empty message may be no message at all
    if len(curve) < 2:
        return
    spikes = [] if is_repeated else _spikes(curve.to_numpy())
    if spikes:
        listed = ", ".join(f"{seconds(curve.iloc[at])} at {size(curve.index[at])}" for at in spikes[:_MOST_NAMED])
        is_ragged = len(spikes) > max(2, len(curve) / 10)
        worst = max(curve.iloc[at] / curve.iloc[at + 1] for at in spikes)
        yield finding(
            "noisy" if is_ragged else "outlier",
            is_ragged or (worst > 4 and spikes != [0]),
            f"{title}: {len(spikes)} of {len(curve)} sizes took up to {worst:.1f} times as long as the next "
            f"larger one: {listed}.",
            "The first size often pays for setting up; warm up for longer, or leave it out."
            if spikes == [0]
            else "Repeat the run. A peak that moves is interference; one that stays is a badly placed protocol switch.",
            np.log(worst),
        )
        curve = curve.drop(curve.index[spikes])
    sizes, times = curve.index.to_numpy(float), curve.to_numpy()
    jumps = list(_jumps(sizes, times))
    cliffs = [each for each in jumps if pattern == "collective" and _is_cliff(each, times)]
    steps = [each for each in jumps if each not in cliffs and (pattern != "collective" or _strength(each) > _SPIKE)]
    what = "the time between messages" if pattern == "stream" else "time"
    if cliffs:
        worst = max(map(_strength, cliffs))
        yield finding(
            "algorithm_cliff", True, f"{title}: time {_in_words(cliffs, sizes, times)}.", _TRY_ALGORITHMS, worst
        )
    if steps:
        worst = max(map(_strength, steps))
        yield finding(
            "protocol_step",
            worst > _LARGE_STEP.get(pattern, 2),
            f"{title}: {what} {_in_words(steps, sizes, times)}.",
            "A change of protocol (inline, eager, rendezvous) or a full buffer shows like this, and small steps are "
            "normal. If your messages lie near one, move the limit (UCX_RNDV_THRESH, btl_*_eager_limit, "
            "PSM2_MQ_RNDV_HFI_THRESH): up if time rises there, down if it falls.",
            worst,
        )


def _spikes(times: np.ndarray) -> list[int]:
    """Single sizes that are slower than both neighbours. In one run, that cannot be told from interference."""
    before = np.r_[0, times[:-2]]
    is_high = (times[:-1] > _SPIKE * times[1:] + _ROUNDING) & (times[:-1] > _SPIKE * before)
    # Just before a fall, the bytes alone may have doubled the time.
    return np.flatnonzero(is_high & ((times[1:] > before * 0.9) | (times[:-1] > 2.2 * before))).tolist()


def _jumps(sizes: np.ndarray, times: np.ndarray) -> Iterator[Jump]:
    """The neighbouring sizes between which the time rises by more than the bytes explain, or falls.

    The bytes are taken to explain the steeper of the slopes on either side, but never more than a proportional rise.
    """

    def between(low: int, high: int) -> list[float]:
        return [(times[high] - times[low]) / (sizes[high] - sizes[low])] if low >= 0 and high < len(sizes) else []

    for at in range(len(sizes) - 1):
        # Slopes are taken over a third of the size or more, since NetPIPE's neighbours are 3 B apart.
        below, above = np.searchsorted(sizes, [sizes[at] / 1.3, sizes[at + 1] * 1.3])
        beside = between(below - 1, at) + between(at + 1, above)
        leeway = np.sqrt(max(1, sizes[at + 1] / sizes[at] / 2))  # across a wide gap, the slopes beside it say less
        slope = np.clip(leeway * max(beside, default=np.inf), 0, times[at] / sizes[at])
        expected = times[max(at - 1, 0) : at + 1].max() + slope * (sizes[at + 1] - sizes[at])
        if times[at + 1] > _STEP * expected + _ROUNDING:
            yield Jump(at, times[at + 1] / expected)
        elif times[at] > (_STEP if at else _SPIKE) * times[at + 1] + _ROUNDING:  # the first may pay for setting up
            yield Jump(at, times[at + 1] / times[at])


def _strength(jump: Jump) -> float:
    return max(jump.factor, 1 / jump.factor)


def _is_cliff(jump: Jump, times: np.ndarray) -> bool:
    ratio = times[jump.at + 1] / times[jump.at]
    return max(ratio, 1 / ratio) > _CLIFF and _strength(jump) > 1.8


def _in_words(jumps: list[Jump], sizes: np.ndarray, times: np.ndarray) -> str:
    phrases = [
        f"{'rises' if factor > 1 else 'falls'} from {seconds(times[at])} at {size(sizes[at])} "
        f"to {seconds(times[at + 1])} at {size(sizes[at + 1])}"
        + (f", where the bytes explain {seconds(times[at + 1] / factor)}" if factor > 1 else "")
        for at, factor in sorted(jumps, key=_strength, reverse=True)[:_MOST_NAMED]
    ]
    return "; it ".join(phrases) + (f"; and jumps {len(jumps) - _MOST_NAMED} more times" if jumps[_MOST_NAMED:] else "")


def check_ranks(rows: pd.DataFrame, title: str) -> Iterator[Finding]:
    """A collective may slow down as log(ranks), or as the ranks themselves if each adds its own data."""
    rows = rows[(rows["ranks"] > 1) & ((rows["size"] > 0) | (rows["collective"] == "barrier") | rows["size"].isna())]
    times = rows.fillna({"size": 0}).pivot_table(index="size", columns="ranks", values="time", aggfunc="median")
    nodes = rows.groupby("ranks")["nodes"].max()
    is_linear = rows["collective"].astype(object).map(str).str.contains("gather|alltoall|^i?scatter").any()
    for few, many in zip(times.columns, times.columns[1:], strict=False):
        growth = many / few if is_linear else np.log(many) / np.log(few)
        ratios = (times[many] / times[few]).dropna()
        if not len(steep := ratios[ratios > max(_CLIFF, 2 * growth)]):
            continue
        at, leaves_node = steep.idxmax(), nodes[few] == 1 and nodes[many] > 1
        yield finding(
            "algorithm_cliff",
            not leaves_node,
            f"{title}: from {few:.0f} to {many:.0f} ranks, time rises {steep[at]:.1f} times at {size(at)}, from "
            f"{seconds(times[few][at])} to {seconds(times[many][at])}; the ranks explain {growth:.1f} times. "
            f"This holds for {len(steep)} of {len(ratios)} sizes.",
            "The job first leaves one node here, so some of this is expected; compare counts of two nodes or more."
            if leaves_node
            else f"{_TRY_ALGORITHMS} If none helps, see whether the job now spans more nodes or switches.",
            steep[at] / growth,
        )
