"""Measured bandwidth against the link's: `below_link_rate` and `above_link_rate`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fabriclab.advice.findings import Finding, finding
from fabriclab.advice.series import groups, rate, seconds, size, title

_GIGABIT = 125e6
_WELL_UNDER = 0.8  # a run that reaches less than this share of what the link allows is reported
_USUAL_MTU = 4096
# InfiniBand up to FDR is named by its signalling rate; later links, and Ethernet, by what is left after encoding.
_ENCODING = {10: 8 / 10, 20: 8 / 10, 40: 8 / 10, 56: 64 / 66}
_HEADERS = {"IB": 30, "Ethernet": 82}  # bytes a packet; for Ethernet, RoCE v2 with preamble and gap
_LINKS = {f"a {gigabits} Gb/s link": gigabits * _GIGABIT for gigabits in (1, 10, 25, 40, 50, 100, 200, 400)}
_LINKS |= {"QDR InfiniBand": 32 * _GIGABIT, "FDR InfiniBand": 56 * 64 / 66 * _GIGABIT}
_LANE = {2: 5 * 8 / 10, 3: 8 * 128 / 130, 4: 16 * 128 / 130, 5: 32 * 128 / 130}  # Gb/s, by generation
_SLOTS = {f"PCIe {gen}.0 x{lanes}": lanes * each * _GIGABIT for gen, each in _LANE.items() for lanes in (16, 8, 4)}
_ONE_NODE = "Place one rank on each of two nodes (mpirun --map-by node, srun --ntasks-per-node=1), and check link_rate."


def check_placement(rows: pd.DataFrame) -> Iterator[Finding]:
    """Without a link rate, only the latency and idle ranks tell that a ping-pong stayed inside a node."""
    fastest, idle = rows["time"].min(), rows["idle_ranks"].max()
    if rows["pattern"].iloc[0] == "ping_pong" and (idle > 0 or fastest < 5e-7):
        waited = f"{idle:.0f} more ranks waited while the first two ran, and " if idle > 0 else ""
        yield finding(
            "above_link_rate",
            idle > 0 and fastest < 1e-6,
            f"{title(rows)}: {waited}the least time is {seconds(fastest)}. The two ranks may share a node, "
            "and talk through shared memory.",
            f"To measure the network: {_ONE_NODE[0].lower()}{_ONE_NODE[1:]}",
        )


def peaks(rows: pd.DataFrame) -> pd.DataFrame:
    """Each run's best `bandwidth`, at its `size`, and whether its messages were large enough to be `saturated`."""
    is_nccl = rows["bus_bandwidth"].notna()
    own = rows["bandwidth"].fillna(rows["size"] * rows["message_rate"]).fillna(rows["size"] / rows["time"])
    rows = rows.assign(bandwidth=rows["bus_bandwidth"].where(is_nccl, own.where(rows["pattern"] != "collective")))
    found = []
    for run in groups(rows[rows["bandwidth"] > 0], ["origin"]):
        best, largest = run.loc[run["bandwidth"].idxmax()], run["size"].max()
        half = run.loc[run["size"] <= largest / 2, "bandwidth"].max()
        enough = {"stream": 2**16, "collective": 2**27}.get(best["pattern"], 2**22)
        is_level = largest >= enough / 64 and best["bandwidth"] < 1.1 * half
        found.append(
            {**best, "saturated": is_level or largest >= enough or (np.isnan(largest) and best["pattern"] == "stream")}
        )
    return pd.DataFrame(found)


def check_link(runs: pd.DataFrame, name: str, link_rate: float) -> Iterator[Finding]:
    """`runs` are the `peaks` of one benchmark."""
    if (best := runs.loc[runs["bandwidth"].idxmax()])["bandwidth"] > 1.05 * link_rate:
        yield _above(best, name, link_rate)
    if not len(runs := _comparable(runs)):
        return
    worst = runs.loc[runs["bandwidth"].idxmin()]
    allowed, directions = _allowed(worst, link_rate), np.nan_to_num(worst["directions"], nan=1)
    slow = runs["bandwidth"] / directions < _WELL_UNDER * allowed
    if slow.any():
        reached = worst["bandwidth"] / directions
        yield finding(
            "below_link_rate",
            worst["pattern"] != "collective" or reached < 0.7 * allowed,
            f"{name}: large messages reach {rate(reached)}{' each way' * bool(directions > 1)}, "
            f"{reached / allowed:.0%} of the "
            f"{rate(allowed)} that the link's encoding and headers allow."
            + (
                f" {slow.sum()} of {len(runs)} runs are this slow; the slowest is {worst['origin']}."
                if len(runs) > 1
                else ""
            ),
            _ceiling(reached, link_rate),
            allowed / reached,
        )


def standing(runs: pd.DataFrame, name: str, link_rate: float) -> str:
    """What to say of a benchmark in which `check_link` found nothing."""
    if runs.empty or (runs := _comparable(runs)).empty:
        return "Tests with small messages only, or in which many ranks share a link, cannot show the link's rate."
    run = runs.loc[runs["bandwidth"].idxmin()]
    share = run["bandwidth"] / np.nan_to_num(run["directions"], nan=1) / _allowed(run, link_rate)
    return f"{name} reaches {rate(run['bandwidth'])}, {min(share, 1):.0%} of what the link allows."


def _comparable(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that could fill a link. An exchange among many ranks gives the rate of only one."""
    is_shared = ~runs["pattern"].isin(["stream", "collective"]) & ((runs["ranks"] > 2) | (runs["pairs"] > 1))
    return runs[runs["saturated"] & (runs["nodes"] != 1) & ~is_shared]


def _allowed(run: pd.Series, link_rate: float) -> float:
    """The rate of payload that the link's encoding and headers allow.

    Where the kind of link is unknown, the lower figure is taken, so that a healthy link is not blamed.
    """
    gigabits = round(link_rate / _GIGABIT)
    is_ethernet = run["link"] == "Ethernet" or (gigabits == 10 and run["link"] != "IB")
    mtu = run["mtu"] if run["mtu"] > 0 else _USUAL_MTU
    return (
        link_rate
        * (1 if is_ethernet else _ENCODING.get(gigabits, 1))
        * mtu
        / (mtu + _HEADERS.get(run["link"], _HEADERS["Ethernet"]))
    )


def _ceiling(reached: float, link_rate: float) -> str:
    """Advice that names the slower links and PCIe slots which would explain the rate that was reached."""
    links = [name for name, each in _LINKS.items() if 0.88 < reached / each <= 1.01 and each < 0.9 * link_rate]
    slots = [name for name, each in _SLOTS.items() if 0.68 < reached / each < 0.94]  # PCIe has headers too
    suspects = [f"{' or '.join(slots[:3])} (see LnkSta in lspci -vv)"] * bool(slots)
    suspects += [f"{' or '.join(links)} on the path (see ibstat or ethtool at both ends)"] * bool(links)
    likely = (
        f"That is about the ceiling of {', or of '.join(suspects)}. Otherwise"
        if suspects
        else "No slower link or PCIe slot fits that rate, so"
    )
    others = "a fall-back to TCP, a rank on the far socket from its NIC, or one core as the limit (try several pairs)"
    return f"{likely} check for {others}."


def _above(run: pd.Series, name: str, link_rate: float) -> Finding:
    reached = run["bandwidth"]
    at = f" at {size(run['size'])}" if run["size"] > 0 else ""
    evidence = f"{name}: {rate(reached)}{at} is {reached / link_rate:.0%} of the link's {rate(link_rate)}."
    is_explained = True
    if run["pattern"] == "collective":
        is_explained = run["nodes"] != 1
        advice = (
            "Bus bandwidth is size / time times a factor that depends only on the ranks; no link need carry it. "
            + (
                "NVLink, several NICs a node, trees and in-network reduction all raise it. "
                if is_explained
                else "All ranks are on one node, so this is NVLink, PCIe or shared memory. "
            )
            + "To test the link, run one rank on each of two nodes."
        )
    elif run["directions"] == 2 and reached < 2.1 * link_rate:
        advice = f"This test sums both directions, and each carries {rate(reached / 2)}. Compare that with the link."
    elif run["pairs"] > 1 and reached < 1.05 * link_rate * run["pairs"] * np.nan_to_num(run["directions"], nan=1):
        advice = (
            f"This test sums {run['pairs']:.0f} pairs, which may use several links or shared memory. Run "
            "one pair to test one link."
        )
    else:
        is_explained = False
        advice = (
            "The data did not cross one such link: it went through shared memory, a NIC's loopback or "
            f"several rails, or both directions are summed. {_ONE_NODE}"
        )
    return finding("above_link_rate", not is_explained, evidence, advice, reached / link_rate)
