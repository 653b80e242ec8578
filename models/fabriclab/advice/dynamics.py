"""The checks of MD runs. A system's runs are judged together, and give at most one finding of each kind."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fabriclab.advice.findings import Finding, finding
from fabriclab.advice.repeats import check_repeats, side_by_side
from fabriclab.advice.series import counted, groups, seconds, title
from fabriclab.readers.logs.columns import NUMBERS, SECTIONS

_PARTS = [*SECTIONS, "output_time", "imbalance_time", "energy_comm_time", "pme_wait_time"]
# Atoms a core below which a run is as a rule past its useful scale.
_FEW_ATOMS = {True: 150, False: 400}  # by whether the code is GROMACS


def check_dynamics(rows: pd.DataFrame, asides: list[str]) -> Iterator[Finding]:
    for system in groups(rows, ["series", "atoms", "threads", "gpus"]):
        name = title(system)
        yield from _check_runs(system, name)
        times = system.groupby("ranks")["step_time"].median()
        peaks = times / np.maximum(times.shift(1), times.shift(-1))
        if len(peaks := peaks[peaks > 1.25]):
            yield _peak(times, peaks, name)
        points = _points(system[~system["ranks"].isin(peaks.index)])
        for check in (_output, _imbalance, _long_range, _few_atoms, _communication, _superlinear, _compute):
            yield from check(points, name)
        if points["comm"].isna().all() and points["pair"].isna().all():
            asides.append("Without section times, less can be said of what limits an MD run.")
        if len(points) == 1:
            asides.append("To judge the scaling too, give runs of one system on several rank counts.")


def _peak(times: pd.Series, peaks: pd.Series, name: str) -> Finding:
    """A rank count that is slower than those on both sides says nothing of the trend, so the other checks omit it."""
    at = peaks.idxmax()
    return finding(
        "outlier",
        peaks[at] > 1.5,
        f"{name}: on {at:.0f} ranks a step takes {seconds(times[at])}, against {seconds(times.shift(1)[at])} on fewer "
        f"and {seconds(times.shift(-1)[at])} on more. Left out: "
        f"{', '.join(f'{each:.0f}' for each in peaks.index)} ranks.",
        "Repeat it. If it stays slow, that count splits the box or the FFT grid badly, so avoid it.",
        np.log(peaks[at]),
    )


def _points(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each rank count: medians, each section's share of the step, and the efficiency against fewer ranks."""
    shares = {name.removesuffix("_time"): runs[name] / runs["step_time"] for name in _PARTS}
    noted = runs["note"].astype(object).map(str).str.contains(r"(?i)\b(?:includ|with\b).*\b(?:writing|output)")
    numbers = runs[list(NUMBERS)].assign(
        **shares, note_says_output=noted, final_output=runs["final_output"].isin([True, "True"])
    )
    points = numbers.astype(float).groupby("ranks", dropna=False, as_index=False).median()
    points["is_gromacs"] = (
        runs[["tool", "code"]].astype(object).map(lambda each: str(each).lower() == "gromacs").any(axis=None)
    )
    points["imbalance"] = points["imbalance"].fillna((points["pair_max_over_mean"] - 1) * points["pair"])
    work = points["ranks"] * points["step_time"]
    points["efficiency"] = (work.cummin().shift() / work).where(work.notna())
    # Ranks wait in their next sum of energies for the one that writes the last configuration.
    is_brief = (points["output"] > 0.01) | (points["steps"] < 5000)
    is_booked_elsewhere = (points["final_output"] > 0) & is_brief & (points["energy_comm"] > 0.1)
    points["waits_for_output"] = is_booked_elsewhere | (points["note_says_output"] > 0)
    return points


def _worst(points: pd.DataFrame, score: pd.Series, least: float) -> Iterator[tuple[pd.Series, str]]:
    """The point that scores highest, if any passes `least`, and words for where it lies."""
    if len(passed := points[score > least]):
        point = points.loc[score[passed.index].idxmax()]
        where = "in this run" if np.isnan(point["ranks"]) else f"on {counted(point['ranks'], 'rank')}"
        if len(passed) > 1:
            where += f" (the worst of {len(passed)} such counts, from {passed['ranks'].min():.0f} up)"
        yield point, where


def _check_runs(runs: pd.DataFrame, name: str) -> Iterator[Finding]:
    wall = runs["steps"] * runs["step_time"]
    if (is_short := (wall < 1) | (runs["steps"] < 50)).any():
        least = runs.loc[wall[is_short].idxmin()]
        yield finding(
            "short_run",
            wall.min() < 0.1 or ((runs["steps"] < 50) & (wall < 10)).any(),
            f"{name}: {least['origin']} timed only {counted(least['steps'], 'step')}, in {seconds(wall[least.name])}.",
            "Run for a minute or so, to outlast start-up, load balancing and PME tuning (GROMACS: add -resethway).",
        )
    found = [
        each
        for alike in groups(runs, ["ranks", "nodes", "pme_ranks", "steps"])
        if len(alike) > 1
        for each in check_repeats(
            side_by_side(alike.fillna({"ranks": 0}), "ranks", "step_time"),
            name,
            lambda ranks, time: f"{seconds(time)} a step" + f" on {counted(ranks, 'rank')}" * bool(ranks),
            in_one_file=False,  # the runs of one log may be different phases
        )
    ]
    yield from {each.kind: each for each in sorted(found, key=lambda each: (each.severity, each.weight))}.values()


def _output(points: pd.DataFrame, name: str) -> Iterator[Finding]:
    waiting = (
        points["energy_comm"].fillna(points["comm"]).fillna(0.1).clip(lower=0.051).where(points["waits_for_output"], 0)
    )
    for point, where in _worst(points, lost := points["output"].fillna(0) + waiting, 0.05):
        parts = [f"output takes {point['output']:.0%} of the time"] * bool(point["output"] >= 0.01)
        if point["waits_for_output"]:
            parts.append("the timing includes writing the final configuration")
            if (booked := np.fmin(point["energy_comm"], point["comm"])) > 0:
                parts.append(f"the wait for it probably shows as communication, which takes {booked:.0%}")
        yield finding(
            "output_in_timing",
            lost.max() > 0.1,
            f"{name}: {where}, {'; '.join(parts)}.",
            "Time it again with -noconfout and -resethway, and write frames less often, before blaming the network."
            if point["is_gromacs"]
            else "Print thermo lines and dumps less often: the computes that they call count as output too.",
            lost.max(),
        )


def _imbalance(points: pd.DataFrame, name: str) -> Iterator[Finding]:
    # Without the force's share of the step, take half.
    for point, where in _worst(
        points, lost := points["imbalance"].fillna((points["pair_max_over_mean"] - 1) / 2), 0.05
    ):
        ratio = point["pair_max_over_mean"]
        yield finding(
            "imbalance",
            lost.max() > 0.1,
            f"{name}: {where}, waiting for the slowest rank costs about {lost.max():.0%} of a step"
            + (f"; its forces take {ratio:.2f} times the mean." if ratio > 0 else "."),
            "Turn on -dlb yes, or use fewer ranks with more threads each."
            if point["is_gromacs"]
            else "Even out the atoms with `balance` or `fix balance` (rcb needs comm_style tiled). The wait "
            "shows under Comm.",
            lost.max(),
        )


def _long_range(points: pd.DataFrame, name: str) -> Iterator[Finding]:
    is_split = points["pme_ranks"] > 0
    share = points["kspace"].where(~is_split, points["pme_wait"].where(points["pme_load"] > 1.1) * 2)
    for point, where in _worst(points, share, 0.25):
        if point["pme_ranks"] > 0:
            evidence = (
                f"the {point['pme_ranks']:.0f} PME ranks have {point['pme_load']:.2f} times the "
                f"others' load, and waiting for them takes {point['pme_wait']:.0%} of a step"
            )
        else:
            evidence = f"long-range forces take {point['kspace']:.0%} of a step"
        yield finding(
            "long_range_bound",
            share.max() > 0.35 and point["ranks"] != 1,
            f"{name}: {where}, {evidence}.",
            "The FFT's all-to-all scales worst. Use fewer ranks with more threads, or a longer cutoff with a "
            "coarser grid; "
            + ("tune -npme with gmx tune_pme." if point["is_gromacs"] else "try run_style verlet/split."),
            share.max(),
        )


def _few_atoms(points: pd.DataFrame, name: str) -> Iterator[Finding]:
    each = points["atoms"] / (points["ranks"] * points["threads"].fillna(1))
    scarcity = (_FEW_ATOMS[points["is_gromacs"].all()] / each).where((points["ranks"] > 1) & (each > 0))
    for point, where in _worst(points, scarcity, 1):
        # A costly potential scales to fewer atoms, and then the timings say so.
        scales = point["efficiency"] > 0.7 or (np.isnan(point["efficiency"]) and point["pair"] > 0.7)
        efficiency = f", and the efficiency is {point['efficiency']:.0%}" if point["efficiency"] > 0 else ""
        yield finding(
            "too_few_atoms",
            not scales,
            f"{name}: {where}, a core has only {each[point.name]:.0f} atoms{efficiency}.",
            "Halos outweigh such small domains. Use at most about "
            f"{max(1, point['ranks'] / scarcity.max()):.0f} ranks, "
            "and spend the rest on independent replicas.",
            scarcity.max(),
        )


def _communication(points: pd.DataFrame, name: str) -> Iterator[Finding]:
    """Comm is not the whole cost: FFTs and fixes such as a charge solver communicate in their own sections."""
    points = points[~points["waits_for_output"] & (points["ranks"] != 1)]
    own = points["comm"].where(~(points["imbalance"] > 0.6 * points["comm"]))
    in_fixes = points["modify"].where(
        (points["modify"] > 0.5) & (points["ranks"] >= 64) & ~points["is_gromacs"] & ~(points["efficiency"] > 0.7)
    )
    lost = (1 - points["efficiency"]).where(
        (points["efficiency"] < 0.5) & ~(points["imbalance"] > 0.25) & ~(points["output"] > 0.25)
    )
    for point, where in _worst(points, score := pd.concat([own, in_fixes, lost], axis=1).max(axis=1), 0.2):
        parts = []
        if is_in_fixes := in_fixes[point.name] > 0:
            parts.append(f"fixes (Modify) take {point['modify']:.0%} of a step, presumably in their own reductions")
        if point["comm"] > 0:
            parts.append(f"the sections for communication and waiting take {point['comm']:.0%} of a step")
        if point["efficiency"] > 0:
            parts.append(f"the efficiency is {point['efficiency']:.0%} of the best on fewer ranks")
        if (fastest := points.loc[points["step_time"].idxmin()])["ranks"] < point["ranks"]:
            parts.append(
                f"{fastest['ranks']:.0f} ranks are faster, at {seconds(fastest['step_time'])} a step against "
                f"{seconds(point['step_time'])}"
            )
        if point["cpu_use"] < 0.8:
            parts.append(f"threads had a core for only {point['cpu_use']:.0%} of the time")
        yield finding(
            "communication_bound",
            score.max() > 0.3,
            f"{name}: {where}, {'; '.join(parts)}.",
            (
                "Time it on half the ranks: if Modify does not double, it is latency (for QEq, loosen the tolerance). "
                if is_in_fixes
                else "Use fewer ranks, or more threads a rank. "
            )
            + "Check with a ping-pong that MPI uses the fast network, and that each rank has its own core.",
            score.max(),
        )


def _superlinear(points: pd.DataFrame, name: str) -> Iterator[Finding]:
    work = points["ranks"] * points["step_time"]
    over_first = (work.iloc[0] / work).where(work.iloc[0] / work > 1.1)
    for point, _ in _worst(points, gain := over_first.fillna(points["efficiency"]), 1.1):
        base = points.loc[0 if over_first[point.name] > 0 else work.loc[: point.name - 1].idxmin()]
        yield finding(
            "superlinear",
            False,
            f"{name}: from {base['ranks']:.0f} to {point['ranks']:.0f} ranks, a step gets "
            f"{base['step_time'] / point['step_time']:.3g} "
            f"times faster, for {point['ranks'] / base['ranks']:.3g} times the ranks.",
            "Smaller domains fit the caches, or the smaller run was held back (memory bandwidth, shared cores, other "
            "settings). Repeat it before using it as the base of an efficiency.",
            gain.max(),
        )


def _compute(points: pd.DataFrame, name: str) -> Iterator[Finding]:
    """Said only of the largest count, since any system is bound by computing on few enough ranks."""
    for point, where in _worst(last := points.tail(1), last["step_time"], 0):
        is_alone = point["ranks"] == 1
        hidden = point["kspace"] > 0.25 or point["modify"] > 0.3 or point["efficiency"] < 0.7
        if (hidden and not is_alone) or point["output"] > 0.1 or point["waits_for_output"] or point["imbalance"] > 0.1:
            return
        if point["comm"] < 0.15:
            forces = f"short-range forces take {point['pair']:.0%} of a step, and " if point["pair"] > 0 else ""
            evidence = f"{forces}communication takes {point['comm']:.0%}" + " of a step" * (not forces)
        elif np.isnan(point["comm"]) and (is_alone or point["efficiency"] > 0.85):
            evidence = "nothing crosses a network" if is_alone else f"the efficiency is still {point['efficiency']:.0%}"
        else:
            return
        yield finding(
            "compute_bound",
            False,
            f"{name}: {where}, {evidence}.",
            "A faster network would not help. More ranks, faster cores or a GPU would.",
        )
