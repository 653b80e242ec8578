"""LRU replay of one trace beside libcachesim, which is GPL and so runs in a Python of its own."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import fabriclab as fl
from timing import medians, seconds

# libcachesim's fastest path: its binary format, replayed wholly in C.
RECORD = np.dtype([("time", "<u4"), ("id", "<u8"), ("size", "<u4"), ("next", "<i8")])
PEER = """
import sys, time, libcachesim as peer
reader = peer.TraceReader(sys.argv[1], peer.TraceType.ORACLE_GENERAL_TRACE)
cache = peer.LRU(int(sys.argv[2]), hashpower=16)
start = time.perf_counter()
misses = cache.process_trace(reader)[0]
print(time.perf_counter() - start, misses)
"""


def compare(python: str, connections: int, capacity: int, alpha: float, requests: int = 10_000_000) -> None:
    weights = np.arange(1.0, connections + 1) ** -alpha
    trace = np.random.default_rng(0).choice(connections, requests, p=weights / weights.sum())
    records = np.zeros(requests, RECORD)
    records["id"], records["size"] = trace + 1, 1

    def replay() -> float:
        return fl.ConnectionCache(trace=trace, capacity=capacity).simulate().miss_ratio

    with tempfile.TemporaryDirectory() as folder:
        records.tofile(path := Path(folder, "trace.bin"))

        def peer() -> list[float]:
            output = subprocess.check_output([python, "-c", PEER, path, str(capacity)], stderr=subprocess.DEVNULL)
            return list(map(float, output.split()[-2:]))

        ours, theirs = medians(lambda: seconds(replay), lambda: peer()[0], rounds=5)
        print(
            f"{connections} connections, capacity {capacity}, alpha {alpha}: {requests / ours / 1e6:.0f} against "
            f"{requests / theirs / 1e6:.0f} M requests/s, {theirs / ours:.1f} times; "
            f"miss ratios {replay():.6f} and {peer()[1]:.6f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has libcachesim")
    python = parser.parse_args().peer_python
    for case in [(4096, 1024, 0), (16384, 1024, 0.9), (1_000_000, 50_000, 0.9)]:
        compare(python, *case)
