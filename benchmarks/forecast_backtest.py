"""The figures of docs/evidence.md for `forecast`: backtests on the tables data/md_*.csv."""

import itertools

import numpy as np
import pandas as pd
from scipy.optimize import nnls

import fabriclab as fl
from fabriclab.advice.intervals import error_bounds, with_unseen_intervals
from fabriclab.advice.turn import LEAST_GAIN
from fabriclab.md.evidence import traffic_backtests
from fabriclab.md.inputs.scaling import Series
from fabriclab.scorecard import forecasts as backtests

RUNS = fl.dataset("md_scaling")
MACHINE = RUNS.groupby("series").machine.first().str.split().str[0]
# The terms beside a / P + b, and how much each count weighs.
LAWS = {
    "Amdahl": lambda p: [],
    "halo": lambda p: [p ** (-2 / 3)],
    "reduction": lambda p: [np.log2(1 + 4 * p)],
    "all-to-all": lambda p: [p],
}
WEIGHTS = {
    "all": lambda p: p * 0 + 1,
    "rising as the root": np.sqrt,
    "rising": lambda p: p,
    "last three": lambda p: p >= p[-3],
    "last four": lambda p: p >= p[-4],
    "last octave": lambda p: p >= min(p[-3], 1 / 2),
    "last two octaves": lambda p: p >= min(p[-3], 1 / 4),
}
SHIPPED = "Amdahl, last octave, both"


def rivals(seen: Series, wanted: np.ndarray) -> dict[str, np.ndarray]:
    known, wanted, forecasts = seen.ranks / seen.ranks[-1], wanted / seen.ranks[-1], {}
    for (law, more), (window, weigh) in itertools.product(LAWS.items(), WEIGHTS.items()):
        terms, ahead = (np.column_stack([1 / each, each * 0 + 1, *more(each)]) for each in (known, wanted))
        weights = weigh(known) * 1.0
        total, *parts = (ahead @ nnls(terms * (weights / t)[:, None], weights)[0] for t in [seen.times, *seen.parts()])
        ways = {"total": total, "sections": sum(parts), "both": np.sqrt(total * sum(parts))}
        forecasts |= {f"{law}, {window}, {way}": each for way, each in ways.items()}
    floor = seen.times[-1] * seen.slows_down
    return forecasts | {f"{name}, slow-down held": np.maximum(each, floor) for name, each in forecasts.items()}


def errors_of_rivals() -> pd.DataFrame:
    """A row a forecast from a prefix of four or more counts, and a column a method."""
    tables = []
    for name, runs in RUNS.groupby("series"):
        series = Series.of(runs)
        for count in range(4, len(series.ranks)):
            seen, rest = series[:count], series[count:]
            forecasts = pd.DataFrame(rivals(seen, rest.ranks) | {"fabriclab": seen.step_time(rest.ranks)})
            index = pd.MultiIndex.from_product([[name], rest.ranks / seen.ranks[-1]], names=["series", "factor"])
            tables.append((forecasts.div(rest.times, axis=0) - 1).abs().set_axis(index))
    return pd.concat(tables)


def report(name: str, errors: pd.Series) -> None:
    cases = {factor: errors[:, factor] for factor in (2, 4)}
    print(
        name,
        *(f"{x} x, {len(e)} cases: median {e.median():.1%}, mean {e.mean():.1%}" for x, e in cases.items()),
        sep="; ",
    )


def methods() -> None:
    errors = errors_of_rivals()
    assert np.allclose(errors["fabriclab"], errors[f"{SHIPPED}, slow-down held"])
    for name in ["fabriclab", "Amdahl, all, total", "Amdahl, last octave, sections", SHIPPED]:
        report(name, errors[name])
    for law in LAWS:
        report(name := f"{law}, last octave, total", errors[name])
    errors = errors.drop(columns="fabriclab")
    series, factor = (errors.index.get_level_values(name) for name in ("series", "factor"))
    for (kind, groups), rule in itertools.product(
        [("series", series), ("machine", series.map(MACHINE))], ["median", "mean"]
    ):
        picks = {g: errors[(groups != g) & (factor >= 1.5) & (factor <= 8)].agg(rule).idxmin() for g in set(groups)}
        chosen = pd.concat([errors.loc[groups == group, pick] for group, pick in picks.items()])
        same = f"{sum(pick.startswith(SHIPPED) for pick in picks.values())} of {len(picks)} pick our law"
        report(f"the best of {errors.shape[1]} by {rule} error without the {kind} ({same})", chosen)


def intervals_and_turns() -> None:
    trials = backtests.scaling_backtests().eval("miss = abs(expm1(-error))")
    summary = {"cases": ("miss", "size"), "median": ("miss", "median"), "covered": ("covered", "mean")}
    print(trials.groupby(["table", "factor"]).agg(**summary, width=("width", "median")).round(3))
    slower, paid = trials.gain < 1, trials.gain >= (1 + LEAST_GAIN) ** np.log2(trials.factor)
    print(f"flagged as past the turn: {trials.flagged[slower].sum()} of {slower.sum()} slow-downs;", end=" ")
    print(f"{trials.flagged[~slower].sum()} of {(~slower).sum()} others, of which {trials.flagged[paid].sum()} paid")


def networks() -> None:
    for with_allreduces in (False, True):
        trials = backtests.network_backtests(fl.dataset("md_networks_runs"), with_allreduces)
        crossing = trials[trials.nodes > 1]
        print(f"allreduces used: {with_allreduces}; bounds: {error_bounds(crossing)['network'].round(2)}")
        trials = trials.join(with_unseen_intervals(crossing)[["covered", "width"]].astype(float))
        print(f"covered: {trials.covered.mean():.0%}; median width {trials.width.median():.2f}")
        trials = trials.eval("miss = abs(expm1(-error))\nunchanged = abs(1 / real_slowdown - 1)")
        groups = trials.assign(noisy_cloud=trials.series == backtests.NOISY_CLOUD).groupby(["noisy_cloud", "differ"])
        medians = {name: (name, "median") for name in ("miss", "unchanged", "width")}
        print(groups.agg(cases=("miss", "size"), **medians, covered=("covered", "mean")).round(3))
        print(trials.groupby(["series", "differ"]).miss.median().unstack().round(3))


def traffic() -> None:
    trials = traffic_backtests(fl.dataset("md_traffic"))
    errors = pd.DataFrame({name: trials[name] / trials[f"ref_{name}"] - 1 for name in ("sent_bytes", "sent_messages")})
    print(errors.abs().groupby(trials.tool).describe(percentiles=[0.5, 0.9]).T.round(3))
    print(errors.abs().describe(percentiles=[0.5, 0.9]).round(3))


if __name__ == "__main__":
    methods()
    intervals_and_turns()
    networks()
    traffic()
