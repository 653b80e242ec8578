"""How the RNIC models compare with simulation, outside tables and papers' claims."""

from collections.abc import Iterator

import numpy as np

from fabriclab.readers.measurements import dataset
from fabriclab.rnic.isolation import RnicIsolation
from fabriclab.rnic.rnic import Rnic
from fabriclab.study.evidence import ALL, HARDWARE, MEDIAN, Between, Claim, Row, Trial, Within, published
from fabriclab.study.fitting.fit import fit
from fabriclab.study.sweep import sweep


def connection_cache(trial: Trial) -> Iterator[Row]:
    yield from trial.against_table("libcachesim", dataset("connection_cache"), {"miss_ratio": (Within(0.01, ALL),) * 2})


def rnic(trial: Trial) -> Iterator[Row]:
    shared = {"connections": Between(800, 30_000), "miss_penalty": Between(6e-8, 1.5e-6), "access": ["uniform", "zipf"]}
    cases = trial.drawn(60, **shared, slots=Between(1, 64), ways=["full", 4])
    yield from trial.against_simulation("slots", cases, {"message_rate": Within(0.03)})
    cases = trial.drawn(
        60, **shared, reorder_window=Between(1, 64), pcie_bandwidth=Between(2e9, 32e9), priority_connections=[0, 256]
    )
    yield from trial.against_simulation("windows and classes", cases, {"message_rate": Within(0.05)}, length=100_000)
    fits = (fit(Rnic, curve) for curve in trial.groups(dataset("rnic_rate"), "curve"))
    yield trial.left_out("message_rate", "ConnectX and Connect-IB", fits, Within(0.02, MEDIAN))


def rnic_isolation(trial: Trial) -> Iterator[Row]:
    habits = {"connections": Between(1, 32), "message_size": Between(32, 2**18)}
    others = {f"other_{name}": values for name, values in habits.items()}
    cases = trial.drawn(60, scheduler=["round_robin", "palos"], **habits, **others)
    yield from trial.against_simulation("backlogged tenants", cases, {"share": Within(0.02)})
    cases["offered_rate"] = 0.3 * sweep(RnicIsolation(), cases)["message_rate"]
    yield from trial.against_simulation("a Poisson tenant", cases, {"tail_latency": Within(0.2)})
    sizes = dataset("rnic_isolation_by_size")
    errors = abs(RnicIsolation(message_size=sizes["small_msg_bytes"]).predict().share - sizes["small_frac_of_peak"])
    yield Row("share", "closed form", "ConnectX-5", HARDWARE, False, errors, Within(0.05, MEDIAN))


def rnic_claims(quick: bool) -> Iterator[Claim]:
    counts = np.array([10**3, 15_000, 10**5, 10**6])
    nic = Rnic(connections=counts, capacity=300, reorder_window=64, peak_rate=44e6, miss_penalty=5e-7)
    held = counts[nic.predict().message_rate >= 0.95 * nic.peak_rate].max(initial=0)
    yield published("csRNA", "connections at near-peak rate", held, "95% of the peak, sought up to a million")
    scala = Rnic(connections=4096, capacity=1024, priority_connections=256).predict()
    yield Claim(
        "ScalaRNIC",
        "the high class's hit ratio",
        100,
        100 * scala.priority_hit_ratio,
        "percent",
        "while it fits the cache",
        "paper abstract",
    )


def rnic_isolation_claims(quick: bool) -> Iterator[Claim]:
    light = RnicIsolation(scheduler="palos", latency_class=True, connections=1, offered_rate=1e3, base_latency=1e-6)
    alone, beside = light.replace(other_connections=[0, 16]).predict().median_latency
    theirs = (
        dataset("rnic_isolation_latency")
        .query("kind == 'simulated' and statistic == 'median'")
        .set_index("n_large_flows")
    )
    rise = theirs["small_latency_us"][16] / theirs["small_latency_us"][0]
    note = "our latency class waits for one packet only"
    yield Claim("Palos", "latency beside 16 large flows", rise, beside / alone, "ratio", note, theirs["source"].iloc[0])
