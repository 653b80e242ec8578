"""Do repeated runs agree? `noisy` and `outlier`."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from fabriclab.advice.findings import Finding, finding

_MANY = 8  # runs, enough to know how closely they agree
_MAD_TO_DEVIATION = 1.4826  # the standard deviation of normal data, over their median absolute deviation
_MOST_NAMED = 3


def side_by_side(rows: pd.DataFrame, along: str, value: str) -> pd.DataFrame:
    """The values in a table with a column for each run, and a row for each value of `along`."""
    again = rows.groupby(["origin", along], dropna=False).cumcount()
    runs = rows["origin"].where(again == 0, rows["origin"] + " repeat " + (again + 1).astype(str))
    return rows.assign(origin=runs).pivot(index=along, columns="origin", values=value)[runs.unique()]


def check_repeats(
    times: pd.DataFrame, title: str, show: Callable[[float, float], str], in_one_file: bool
) -> Iterator[Finding]:
    """`times` has a column for each run and a row for each size. `show` puts a size and its time into words.

    Two runs that differ give a warning only if they are `in_one_file`: two files may well be meant as a comparison.
    """
    times = times[times.count(axis=1) > 1].dropna(axis=1, how="all")
    if times.empty:
        return
    typical = times.median(axis=1)
    excess = np.log(times.div(typical, axis=0))
    apart = _apart(excess) if times.shape[1] > 2 else pd.Series(dtype=float)
    if len(apart):
        worst = apart.index[0]
        at = (excess[worst] - apart.iloc[0]).abs().idxmin()
        others = [str(each) for each in apart.index[1 : 1 + _MOST_NAMED]] + ["others"] * (len(apart) > 1 + _MOST_NAMED)
        yield finding(
            "outlier",
            apart.abs().max() > np.log(1.5) or (times.shape[1] >= _MANY and apart.max() > np.log(1.25)),
            f"{title}: {worst} is {np.exp(abs(apart.iloc[0])):.1f} times {'slower' if apart.iloc[0] > 0 else 'faster'} "
            f"than the median of {times.shape[1]} runs: {show(at, times[worst][at])} against {show(at, typical[at])}."
            + (f" These stand apart too: {', '.join(others)}." if others else ""),
            "Repeat it on the same nodes. If it stays apart, look at those nodes, their cables and their place in "
            "the network, or at what was set differently; if not, leave it out.",
            apart.abs().max(),
        )
    spread = excess.drop(columns=apart.index).std(axis=1).dropna()
    if len(spread) and (scatter := spread.quantile(0.5, interpolation="higher")) > 0.1:
        at, kept = spread.index[spread == scatter][0], times.drop(columns=apart.index)
        yield finding(
            "noisy",
            scatter > 0.15 and (kept.shape[1] > 2 or (in_one_file and scatter > 0.25)),
            f"{title}: {kept.shape[1]} runs scatter by {scatter:.0%}, such as from {show(at, kept.loc[at].min())} "
            f"to {show(at, kept.loc[at].max())}.",
            "If they are meant to be alike, take whole nodes, pin the ranks, fix the clock and run for longer; "
            "compare medians. If their settings differ, diagnose each apart.",
            scatter,
        )


def _apart(excess: pd.DataFrame) -> pd.Series:
    """The log ratios of the runs that stand apart, the farthest first. A bad link may show at large sizes only."""
    found = []
    for band in np.array_split(np.arange(len(excess)), min(3, max(1, len(excess) // 4))):
        offset = excess.iloc[band].median().dropna()
        usual = _MAD_TO_DEVIATION * (offset - offset.median()).abs().median()
        found.append(offset[offset.abs() > max(np.log(1.15 if len(offset) >= _MANY else 1.3), 5 * usual)])
    ranked = pd.concat(found).sort_values(key=abs, ascending=False)
    return ranked[~ranked.index.duplicated()]
