"""The accuracy figures of docs/evidence.md for congestion control."""

import numpy as np
import pandas as pd

import fabriclab as fl

SCHEMES = ["dcqcn", "dcqcn_window", "hpcc", "fncc"]


def report(name: str, ours: pd.Series, theirs: pd.Series) -> None:
    errors = abs(ours / theirs - 1).dropna()
    print(
        f"{name}, {len(errors)} cases: median {errors.median():.1%}, "
        f"9 in 10 within {errors.quantile(0.9):.1%}, worst {errors.max():.1%}"
    )


def tables() -> None:
    joins = fl.sweep(fl.FlowJoin(), fl.dataset("flow_join"), method="check")
    incasts, small = (fl.sweep(fl.Incast(), fl.dataset(name), method="check") for name in ("incast", "incast_pfc"))
    for name, table, metrics in [
        ("join", joins, ["peak_queue", "reaction_time"]),
        ("incast", incasts, ["peak_queue", "mean_completion_time"]),
    ]:
        for column in (prefix + metric for metric in metrics for prefix in ("", "sim_")):
            report(f"{name}: {column}", table[column], table[f"ref_{column.removeprefix('sim_')}"])
    for column in ("pauses", "sim_pauses"):
        right = (small[column] > 0) == (small.ref_pauses > 0)
        print(f"{column} is right, by whether ns-3 paused:", right.groupby(small.ref_pauses > 0).mean().to_dict())
    for name, table in [("small buffers", small), ("default buffers", incasts)]:
        report(f"pause-free buffer, {name}", table.pause_free_buffer, table.sim_pause_free_buffer)
        missed = abs(table.pause_free_buffer / table.sim_pause_free_buffer - 1) > 0.15
        print("  beyond 15%:", table.scheme[missed].value_counts().to_dict())


def fncc() -> None:
    links = {"link_rate": ["100 Gb/s", "400 Gb/s"], "link_delay": ["1 us", "1.5 us"]}
    table = fl.sweep(
        fl.FlowJoin(scheme="fncc"), method="check", bottleneck_switch=[1, 2, 3], last_hop_speedup=[False, True], **links
    )
    for name in ("peak_queue", "notification_delay", "reaction_time"):
        report(f"FNCC against its simulation: {name}", table[name], table[f"sim_{name}"])


def trees() -> None:
    for radix, name in [(4, "k4_websearch"), (8, "k8_fb_hadoop")]:
        flows = fl.dataset(f"fat_tree_flows_{name}")
        for scheme in SCHEMES[:3]:
            theirs = np.maximum(1, flows[f"ref_{scheme}_ns"] / flows.ideal_ns)
            ours = fl.FatTreeFlows(
                radix=radix, flows=flows, scheme=scheme, clock_tick=1e-9, counter_step=512
            ).simulate()
            errors = ours.mean_slowdown / theirs.mean() - 1, ours.p99_slowdown / theirs.quantile(0.99) - 1
            print(f"{name}, {scheme}: mean {errors[0]:+.1%}, 99th percentile {errors[1]:+.1%}")
    axes = {"scheme": SCHEMES, "workload": ["fb_hadoop", "websearch"], "load": [0.3, 0.5, 0.7]}
    table = fl.sweep(fl.FatTreeFlows(), method="check", options={"replications": 2}, **axes)
    for name in ("mean_slowdown", "p95_slowdown", "p99_slowdown"):
        report(f"the estimate against our simulation: {name}", table[name], table[f"sim_{name}"])


if __name__ == "__main__":
    for part in (tables, fncc, trees):
        part()
