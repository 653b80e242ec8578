"""A timestep on a wafer: one exchange is simulated on the mesh, and the computation is counted."""

from fabriclab.core.simulation import Run
from fabriclab.md.inputs.machine import WaferStep
from fabriclab.md.simulator.steps import ns_per_day
from fabriclab.mesh.burst import MeshBurst


def play(step: WaferStep, burst: MeshBurst, run: Run) -> dict[str, float]:
    exchange = step.exchanges * burst.play(run)["finish_cycle"] / step.clock
    traffic = burst.chip()[1]
    candidates = traffic.window(traffic.width).max() * traffic.window(traffic.height).max() - 1
    work = candidates * step.candidate_cycles + step.interactions * step.interaction_cycles + step.fixed_cycles
    time = exchange + work / step.clock
    return {
        "step_time": time,
        "ns_per_day": ns_per_day(step.timestep, time),
        "step_rate": 1 / time,
        "exchange_time": exchange,
    }
