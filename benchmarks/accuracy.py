"""The accuracy figures of docs/evidence.md for the queue and the RNIC."""

import numpy as np

import fabriclab as fl


def cache() -> None:
    table = fl.sweep(fl.ConnectionCache(), fl.dataset("connection_cache"), method="check")
    errors = table[["miss_ratio", "sim_miss_ratio"]].sub(table.ref_miss_ratio, axis=0).abs()
    print(f"worst difference from libcachesim in {len(table)} rows", errors.groupby(table.policy).max(), sep="\n")


def pipeline() -> None:
    table = fl.sweep(
        fl.Rnic(),
        method="check",
        connections=[512, 1024, 1100, 1400, 2048, 8192, 65536],
        slots=[1, 2, 4, 8, 16, 64],
        access=["uniform", "zipf"],
        miss_penalty=["60 ns", "500 ns", "2 us"],
        ways=["full", 4],
    )
    errors = abs(table.message_rate / table.sim_message_rate - 1)
    print(f"Rnic against its simulation, {len(table)} cases: median {errors.median():.3%}, worst {errors.max():.1%}")


def hardware() -> None:
    for first, step in [(1, 3), (2, 3), (3, 3), (1, 1)]:
        errors = []
        for _, curve in fl.dataset("rnic_rate").groupby("curve"):
            inner = curve.index[first:-1:step]
            for left_out in [inner] if step > 1 else [[each] for each in inner]:
                model = fl.fit(fl.Rnic, curve.drop(left_out)).model
                predicted = model.replace(connections=curve.connections[left_out]).predict().message_rate
                errors += list(abs(predicted / curve.message_rate[left_out] - 1))
        way = f"every third from point {first + 1}" if step > 1 else "each in turn"
        print(f"{len(errors)} inner points left out, {way}: median {np.median(errors):.1%}, worst {max(errors):.0%}")


def coverage() -> None:
    for values in [{}, {"service_cv": 0}, {"service_cv": 2}, {"servers": 4}, {"buffer": 10}]:
        for load in (0.5, 0.9):
            queue = fl.Queue(arrival_rate=load * values.get("servers", 1), service_time=1, **values)
            exact, runs = queue.predict(), [queue.simulate(seed) for seed in range(200)]
            shares = {
                name: sum(run[f"{name}_low"] <= value <= run[f"{name}_high"] for run in runs) / 2
                for name, value in exact.items()
                if value
            }
            print(f"coverage (%) at load {load} {values}: {shares}")


if __name__ == "__main__":
    for part in (cache, pipeline, hardware, coverage):
        part()
