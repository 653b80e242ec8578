"""Fit the presets in data/presets anew, from the tables in data/, and write those that are only stated."""

import dataclasses
import math
from collections.abc import Iterator

import pandas as pd

import fabriclab as fl
from fabriclab.core.files import bundled
from fabriclab.study.fitting.result import Score

CURVES = {"connect-ib": "fasst_cib_11m_w24", "connectx-5": "storm_cx5_2MB_1MR"}


def fits() -> Iterator[tuple[str, fl.Fit, str]]:
    """Each preset's name, its fit, and what was measured by whom."""
    for name in ("alps", "daint"):
        rows = fl.dataset("ping_pong").query(f"curve == '{name.title()} different_racks day'")
        yield name, fl.fit(fl.Message, rows), f"ping-pong between racks of {name.title()}; {rows.source.iloc[0]}"

    rows = fl.dataset("leonardo_collectives").query("nodes == 512 and algorithm != 'default'")
    rows = rows.eval("finish_time = median_us * 1e-6")
    yield "leonardo", fl.fit(fl.Collective, rows), f"allreduce on 512 nodes of Leonardo; {rows.source.iloc[0]}"

    rows = fl.dataset("tofino_allreduce").query("series == 'latency_osu' and implementation == 'mpitofino'")
    sweep = rows[["size"]].assign(time=rows.latency_us * 1e-6)
    yield "tofino", fl.fit(fl.SwitchAllreduce, sweep), f"allreduce in one Tofino switch; {rows.source.iloc[0]}"

    for name, curve in CURVES.items():
        rows = fl.dataset("rnic_rate").query(f"curve == '{curve}'")
        yield name, fl.fit(fl.Rnic, rows), f"the curve {curve}; {rows.source.iloc[0]}"


def stated() -> Iterator[tuple[str, fl.Fit, str]]:
    """Machines whose values are published or remembered, and fitted to nothing."""

    def unfitted(model: fl.Model, doubt: str) -> fl.Fit:
        return fl.Fit(model, {}, Score(0, *[math.nan] * 4), [f"unconfirmed: {doubt}"], pd.DataFrame())

    links = {"link_rate": "335 MB/s", "hop_latency": "35 ns", "node_latency": "1.79 us", "packet_size": 320}
    qsnet = fl.FatTree(**links, translation_entries=16, page_size="8 KiB", hardware_collectives=True)
    doubt = "the 4-ary tree, 35 ns a hop, 320 B packets and 16 entries; pages, misses and retries are guesses"
    source = "2 us and 335 MB/s on 64 nodes of QsNet; public.lanl.gov/radiant/research/architecture/quadrics.html"
    yield "qsnet", unfitted(qsnet, doubt), source

    torus = fl.Torus(shape="64 32 32", link_rate="154 MB/s", hop_latency="100 ns")
    source = (
        "Blue Gene/L's shape; IBM Research, Optimization of all-to-all communication on the Blue Gene/L supercomputer"
    )
    yield "blue-gene-l", unfitted(torus, "154 MB/s of payload a link and 100 ns a hop; node_latency is a guess"), source

    cells = {"groups": 20, "leaves": 18, "nodes_per_leaf": 10, "installed_nodes": 3456, "spines": 18}
    booster = fl.DragonflyPlus(**cells, global_links=18, link_rate="400 Gb/s", switch_link_rate="200 Gb/s")
    doubt = "18 spines, each linked to every cell at 200 Gb/s, and 400 Gb/s a node; the latencies are guesses"
    yield (
        "leonardo-booster",
        unfitted(booster, doubt),
        "Leonardo's cells; HLC-Lab/pico@413bc5d0f9:tracer/maps/leonardo.txt",
    )


if __name__ == "__main__":
    for name, fit, source in [*fits(), *stated()]:
        labelled = dataclasses.replace(fit, conditions=[f"source: {source}", *fit.conditions])
        labelled.save(bundled("data") / "presets" / f"{name}.json")
