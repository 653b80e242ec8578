"""The accuracy figures of docs/evidence.md for the mesh: against BookSim's tables, and on meshes drawn at random."""

import argparse

import numpy as np
import pandas as pd

import fabriclab as fl

NAMED = ["uniform", "transpose", "bitcomp", "neighbor", "tornado"]


def report(name: str, ours: pd.Series, theirs: pd.Series) -> None:
    errors = abs(ours / theirs - 1).fillna(np.inf)
    print(
        f"{name}, {len(errors)} cases: median {errors.median():.1%}, "
        f"{np.mean(errors <= 0.1):.0%} within 10%, worst {errors.max():.1%}"
    )


def report_latency(table: pd.DataFrame, truth: str, what: str) -> None:
    unloaded = fl.sweep(
        fl.Mesh(), table[[name for name in table if name in fl.Mesh.parameters()]].assign(load=0)
    ).latency
    table = table.assign(unloaded=unloaded.to_numpy())
    for bursty, rows in table.groupby(table.burst_cycles.notna()):
        name = f"{what}, {'bursty' if bursty else 'Bernoulli'}"
        report(f"{name}: latency", rows.latency, rows[truth])
        waiting = rows[rows[truth] > 1.01 * rows.unloaded]  # a shorter wait is lost in the noise
        report(f"{name}: the wait alone", waiting.latency - waiting.unloaded, waiting[truth] - waiting.unloaded)


def booksim() -> None:
    table = fl.sweep(fl.Mesh(), fl.dataset("mesh_latency").query("share_of_saturation <= 0.8"), method="check")
    report_latency(table, "ref_latency", "closed form against BookSim")
    for bursty, rows in table.groupby(table.burst_cycles.notna()):
        report(f"simulator against BookSim, {'bursty' if bursty else 'Bernoulli'}", rows.sim_latency, rows.ref_latency)
    table = fl.sweep(fl.Mesh(load=0.02), fl.dataset("mesh_saturation"), method="check")
    report("saturation against BookSim: closed form", table.saturation_load, table.ref_saturation_load)
    report("saturation against BookSim: simulator", table.sim_saturation_load, table.ref_saturation_load)
    table = fl.sweep(fl.MeshBurst(), fl.dataset("mesh_burst"), method="check")
    report("unpaced bursts against BookSim: closed form", table.finish_cycle, table.ref_finish_cycle)
    report("unpaced bursts against BookSim: simulator", table.sim_finish_cycle, table.ref_finish_cycle)


def drawn(rng: np.random.Generator, count: int, patterns: list[str]) -> pd.DataFrame:
    options = {"side": [4, 5, 6, 8, 10, 12], "traffic": patterns, "packet_flits": [1, 2, 4, 8, 16]}
    options |= {"virtual_channels": [1, 2, 3, 4], "buffer_flits": [2, 3, 4, 8, 16]}
    return pd.DataFrame({name: rng.choice(values, count) for name, values in options.items()})


def fresh(rng: np.random.Generator, count: int) -> None:
    meshes, quick = drawn(rng, count, [*NAMED, "halo", "hot_spot"]), {"replications": 2}
    limits = fl.sweep(fl.Mesh(load=0.005), meshes, method="check", options=quick)
    report("fresh meshes: saturation", limits.saturation_load, limits.sim_saturation_load)
    cases = pd.concat(meshes.assign(load=share * limits.sim_saturation_load) for share in (0.1, 0.3, 0.5, 0.7, 0.8))
    bursty = cases.assign(burst_cycles=rng.choice([8, 32, 64], len(cases))).query("load < 0.8")
    table = fl.sweep(fl.Mesh(), pd.concat([cases, bursty]), method="check", options=quick)
    report_latency(table, "sim_latency", "fresh meshes")
    steady = table[table.burst_cycles.isna()]
    report("fresh meshes, Bernoulli: latency_p99", steady.latency_p99, steady.sim_latency_p99)


def paced(rng: np.random.Generator, count: int) -> None:
    cases = drawn(rng, count, [*NAMED, "halo", "md_exchange"])
    cases["packets_per_node"] = np.maximum(4, rng.choice([32, 64, 128], count) // cases.packet_flits)
    cases["stride"] = fl.sweep(fl.MeshBurst(), cases).best_stride
    table = fl.sweep(fl.MeshBurst(), cases, method="check", options={"replications": 2})
    for name in ("finish_cycle", "latency_p99", "peak_queue"):
        report(f"bursts at the closed form's best stride: {name}", table[name], table[f"sim_{name}"])
    best = fl.sweep(fl.MeshBurst(injection="hindsight"), cases, method="simulate", options={"replications": 2})
    report("that stride against the best in hindsight", table.sim_finish_cycle, best.finish_cycle)


def adaptive() -> None:
    sizes = {"side": [8, 16], "virtual_channels": [1, 2, 4]}

    def ratios(burst: fl.MeshBurst, rival: str, **axes: list) -> pd.Series:
        table = fl.sweep(burst, method="simulate", injection=["adaptive", rival], options={"replications": 2}, **axes)
        finishes = table.pivot(index=list(axes), columns="injection", values="finish_cycle")
        return finishes.adaptive / finishes[rival]

    settled = ratios(fl.MeshBurst(timesteps=60), "hindsight", traffic=[*NAMED, "halo", "hot_spot"], **sizes)
    print("settled adaptive over hindsight, at worst:", settled.groupby("traffic").max().round(3).to_dict())
    jumping = ratios(fl.MeshBurst(schedule="jumps", timesteps=400), "best_static", **sizes)
    print(f"adaptive over the best single stride under jumps: {jumping.min():.2f} to {jumping.max():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2026)
    parser.add_argument("--meshes", type=int, default=60)
    arguments = parser.parse_args()
    booksim()
    fresh(np.random.default_rng(arguments.seed), arguments.meshes)
    paced(np.random.default_rng(arguments.seed), 2 * arguments.meshes)
    adaptive()
