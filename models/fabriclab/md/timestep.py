"""A timestep of molecular dynamics on a cluster, composed of the other families' models."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar, get_args

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.congestion.flow_join import FlowJoin
from fabriclab.core.errors import located, warn
from fabriclab.core.fields import choice, nested, number, plugin, table
from fabriclab.core.formulas import Formula, Sheet
from fabriclab.core.model import Model
from fabriclab.core.parameters import Array, Numeric
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.engine.collectives import ALGORITHMS
from fabriclab.md.calibration.fit import FIT_TO_LOGS
from fabriclab.md.calibration.networks import Network, load_network
from fabriclab.md.formulas import cubes as cube_formulas
from fabriclab.md.formulas import job as job_formulas
from fabriclab.md.formulas import step as f
from fabriclab.md.inputs import noise
from fabriclab.md.inputs.gromacs import Gromacs
from fabriclab.md.inputs.job import Job, JobWork
from fabriclab.md.inputs.lammps import Lammps
from fabriclab.md.inputs.machine import Cubes, HaloExchange, Machine, Unevenness, shared_by_ranks
from fabriclab.md.inputs.patterns import Size, patterns
from fabriclab.md.inputs.timed_runs import load_timed_runs
from fabriclab.md.simulator import cubes as cube_simulator
from fabriclab.md.simulator import job as job_simulator
from fabriclab.md.simulator.steps import with_rates
from fabriclab.md.solvers import critical_path
from fabriclab.md.solvers import cubes as cube_solvers
from fabriclab.md.solvers import job as job_solvers
from fabriclab.md.solvers.headroom import headroom
from fabriclab.mpi.switch import SwitchAllreduce
from fabriclab.mpi.transport import NodeTransport, Transport
from fabriclab.rnic.rnic import Rnic
from fabriclab.topology.base import Topology
from fabriclab.topology.choices import SET_BY_HOST, TOPOLOGIES

Potential = Literal["classical", "neural"]
POTENTIALS: dict[Potential, dict[str, float]] = {
    "classical": {"cost_per_atom": 2e-6, "cutoff": 1.2, "mesh_points": 5, "timestep": 2e-15},
    "neural": {"cost_per_atom": 4e-4, "cutoff": 0.8, "mesh_points": 0, "timestep": 1e-15},
}
_ONLY_FOR_CUBES = (
    "exchange",
    "overlap",
    "balance_in_node",
    "reductions",
    "reduction_size",
    "atom_bytes",
    "point_bytes",
)
_Record = TypeVar("_Record", Cubes, JobWork, Machine, Size, Unevenness)


class Timestep(Model):
    """A timestep of molecular dynamics on a cluster: its critical path, and what the network costs in ns/day."""

    job: Job | None = plugin(
        None, "The code whose real messages are counted; with none, every rank holds an equal cube", [Lammps, Gromacs]
    )
    timed_runs: pd.DataFrame | None = table(
        None, "The job's work in real runs, as a fit to its logs gives it", load_timed_runs
    )
    atoms: Numeric = number(50_000, "Atoms", f.N, whole=True, at_least=1, at_most=1e13, span=(1e3, 1e8))
    density: Numeric = number(100, "Atoms in a cubic nanometre", f.rho, at_least=1e-9, at_most=1e6, span=(10, 150))
    potential: Potential = choice(
        "classical", "Sets the defaults of cost_per_atom, cutoff, mesh_points and timestep", get_args(Potential)
    )
    cost_per_atom: Numeric = number(
        None, "A rank's time for an atom's forces", f.c_f, "s", positive=True, span=(1e-8, 1e-3)
    )
    cutoff: Numeric = number(
        None,
        "The range of the forces, including the neighbour lists' skin",
        f.r_c,
        "nm",
        positive=True,
        at_most=100,
        span=(0.4, 2),
    )
    mesh_points: Numeric = number(None, "Points of the PME mesh for each atom; 0 is no PME", f.gamma, span=(0, 20))
    timestep: Numeric = number(
        None, "Simulated time of one step; with a job, it has no default", f.dt, "s", positive=True, span=(5e-16, 5e-15)
    )
    ranks: Numeric = number(128, "MPI ranks", f.P, whole=True, at_least=1, at_most=2**24, span=(8, 2**16))
    ranks_per_node: Numeric = number(
        4, "Ranks that share a NIC", f.c, whole=True, at_least=1, at_most=2**16, span=(1, 128)
    )
    exchange: HaloExchange = choice(
        "staged",
        "How the halo is sent: axis by axis, to every rank in range at once, or from node to node",
        get_args(HaloExchange),
    )
    overlap: bool = choice(
        False, "Whether an accelerator computes the short-range forces while the host does the messages and PME"
    )
    imbalance: Numeric = number(
        0.05,
        "Load imbalance: 0.05 means that the slowest rank computes 5% longer than the mean",
        f.iota,
        at_most=1,
        span=(0, 0.5),
    )
    balance_in_node: bool = choice(False, "Whether the ranks of a node share their atoms evenly")
    jitter: Numeric = number("5 us", "A rank's mean random delay in a step", f.J, "s", span=(0, 1e-4))
    tail: str | pd.DataFrame = choice(
        "light",
        "The delays' distribution: exponential, Pareto of index 2.5, or measured",
        noise.TAILS,
        load=noise.load_tail,
    )
    reductions: Numeric = number(1, "Allreduces a step", f.n_r, whole=True, at_least=1, at_most=1e4, span=(1, 64))
    reduction_size: Numeric = number("64 B", "Bytes in each allreduce", f.m_r, "B", whole=True, at_most=2**30)
    reduction_algorithm: str = choice(
        "node_aware", "The allreduces' algorithm, as in Collective", tuple(ALGORITHMS["allreduce"])
    )
    allreduce_noise: pd.DataFrame | None = table(
        None,
        "For each count of nodes, how much longer a measured allreduce took than its messages",
        noise.load_allreduce_noise,
    )
    neighbour_cost: Numeric = number("4 us", "A rank's time to list an atom's neighbours", f.c_n, "s")
    neighbour_interval: Numeric = number(
        20, "Steps between rebuilds of the neighbour lists", f.k_n, whole=True, at_least=1, span=(1, 100)
    )
    integration_cost: Numeric = number(
        "50 ns",
        "A rank's time to move an atom; in a fit to logs, for all that is not forces, PME or messages",
        f.c_i,
        "s",
    )
    point_cost: Numeric = number("60 ns", "PME's work for a point of the mesh", f.c_p, "s")
    atom_bytes: Numeric = number("24 B", "Bytes of an atom's position or force", f.b, "B", positive=True)
    point_bytes: Numeric = number("8 B", "Bytes of a point of the mesh", f.b_p, "B", positive=True)
    simulated_time: Numeric = number(
        "1 us", "The simulated time that the whole run is to cover", f.t_goal, "s", positive=True
    )
    ab_initio_cost: Numeric = number(
        "100 us", "The time of a first-principles step on one rank, divided by the number of atoms cubed", f.c_3, "s"
    )
    network: NodeTransport = nested(
        NodeTransport(), "What messages cost: a Message or Collective, a fit or preset, or a ping-pong's log"
    )
    nic: Rnic | None = plugin(
        None, "Each node's NIC, with a connection for each pair of ranks", [Rnic], ["connections", "base_latency"]
    )
    congestion: FlowJoin | None = plugin(None, "The queue behind which each burst of messages waits", [FlowJoin])
    topology: Topology | None = plugin(None, "The links that the messages share", TOPOLOGIES, SET_BY_HOST)
    switch: SwitchAllreduce | None = plugin(
        None,
        "Switches that do the reductions between nodes",
        [SwitchAllreduce],
        ["size", "ranks", *Transport.parameters()],
    )

    metrics = (
        Metric("step_time", "Wall time of a step", f.T, "s", tolerance=0.15),
        Metric(
            "ns_per_day",
            "Simulated nanoseconds a day; blank for a job without a timestep",
            f.rate,
            tolerance=0.15,
            higher_is_better=True,
        ),
        Metric(
            "efficiency",
            "Parallel efficiency: the step's time on one rank, divided by ranks times step_time",
            f.eta,
            tolerance=0.15,
            higher_is_better=True,
        ),
        Metric(
            "exchange_time",
            "Time to send the halo and return its forces, if no rank is late",
            f.T_x,
            "s",
            tolerance=0.3,
        ),
        Metric(
            "communication_time",
            "Time for all the messages of a step, if no rank is late",
            f.T_comm,
            "s",
            tolerance=0.3,
        ),
        Metric(
            "waiting_time", "How far imbalance and jitter make the slowest rank lag", f.T_wait, "s", simulated=False
        ),
        Metric(
            "time_to_solution", "Wall time for simulated_time; blank without a timestep", f.T_goal, "s", tolerance=0.15
        ),
        Metric(
            "ab_initio_time_to_solution",
            "Wall time for simulated_time with first-principles steps; blank without a timestep",
            f.T_3,
            "s",
            simulated=False,
        ),
        Metric("steps_per_second", "Steps in a second of wall time", f.steps, tolerance=0.15, higher_is_better=True),
        Metric(
            "sent_bytes",
            "Bytes that the mean rank sends in a step, collectives included",
            f.sent_bytes,
            "B",
            tolerance=0.1,
        ),
        Metric(
            "sent_messages",
            "Messages that the mean rank sends in a step, collectives included",
            f.sent_messages,
            tolerance=0.1,
        ),
    )
    assumptions = (
        "A node has consecutive ranks, which share one NIC. Ranks' loads are spread evenly, and stay so.",
        "Every step waits for the slowest rank. A rank's delays are independent.",
        "Without a job, each rank holds an equal cube and a pencil of PME's mesh, and every step has an allreduce.",
        "With a job, the ranks are laid out and send as that code's do, and the work is what its timed runs leave.",
        "Messages follow LogGOPS. Packing them is free, unless network.overhead_per_byte says otherwise.",
        "A NIC plugged in sets the least gap between messages, and adds its mean miss to their latency.",
        "Under congestion, all messages but the allreduces wait for FlowJoin's peak queue to drain.",
    )
    evidence = Evidence(
        "hardware",
        "Fitted to logs, its messages are checked against counts of real LAMMPS and GROMACS runs, and its times "
        "against public runs of one job on several networks. Without a job it is checked against our own "
        "simulation only: the costs are round numbers, and the neural potential is our reading of DeePMD-kit's "
        "abstract.",
    )
    sources = ("arXiv:2410.22867, on DeePMD-kit, for the neural potential and the exchange from node to node",)
    fitting = Fitting(
        free=["cost_per_atom", "network.latency"], needs=["atoms", "ranks"], held_out_by=["ranks"], to_logs=FIT_TO_LOGS
    )
    usual_axis = "ranks"

    def setting(self, name: str) -> Any:
        """A parameter's value, or the potential's if it has none. No timestep is made up for a real job."""
        if (value := getattr(self, name)) is not None or name not in POTENTIALS[self.potential]:
            return value
        return math.nan if self.job and name == "timestep" else POTENTIALS[self.potential][name]

    def headroom(self, slowdown: float = 0.05) -> pd.DataFrame:
        """What the network is worth to this job: a row for each point, with these columns.

        `latency_headroom` is the latency that can be added before a step is longer by `slowdown`, and
        `bandwidth_headroom` the share of the bandwidth that can be lost. `perfect_step_time` and `perfect_ns_per_day`
        are for a network on which messages between nodes cost nothing.
        """
        return headroom(self, slowdown)

    def check(self) -> None:
        if self.topology:
            with located("topology"):
                self.topology.check_room(self.ranks, self.ranks_per_node)

    def givens(self) -> dict[sp.Symbol, Numeric]:
        derived = {self.numeric_parameter(name).symbol: self.setting(name) for name in POTENTIALS[self.potential]}
        return super().givens() | derived | {f.c: np.minimum(self.ranks_per_node, self.ranks)}

    def formulas(self) -> Iterable[Formula]:
        machine = self._machine()
        if self.job:
            messages = job_solvers.message_formulas(machine, self._patterns(self.job), self.timed_runs, self.tail)
            return [*messages, *job_formulas.path(), *f.rates()]
        boxes = cube_formulas.boxes(self.exchange, self.balance_in_node)
        sizes = Sheet(boxes, self.givens())
        times = cube_solvers.message_formulas(machine, self.exchange, sizes, self.tail)
        return [*boxes, *times, *cube_formulas.path(self.overlap), *f.rates()]

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        yield self.topology is not None, "contention is a mean factor for each pattern; the messages can be a third off"
        yield self.atoms < self.ranks, "there are more ranks than atoms"
        uneven = (self.ranks % self.ranks_per_node > 0) & (self.ranks > self.ranks_per_node)
        yield uneven, "the last node is not full; the exchange can take a third longer than this"
        if self.job is None:
            yield self.timed_runs is not None, "timed_runs is not used without a job"
            return
        for name in _ONLY_FOR_CUBES:
            yield getattr(self, name) != self.parameter(name).default, f"{name} is not used, since the job has its own"
        yield (
            (self.jitter > 0) & (self.job.reductions < 1),
            "not every step has an allreduce, so jitter costs less than this",
        )
        yield from job_solvers.caveats(self.timed_runs, self.ranks, self.ranks_per_node)

    def tabulate(self) -> dict[str, pd.DataFrame]:
        """The phases of the slowest rank, and for a real job its `headroom`."""
        self._givens_at_a_point()
        sheet = self.predict().sheet
        if self.job:
            return {"phases": critical_path.job_timeline(sheet), "headroom": self.headroom()}
        return {"phases": critical_path.cubes_timeline(sheet, self.overlap)}

    def plan(self, length: int | None) -> Plan:
        if self.job:
            return job_simulator.plan(self._patterns(self.job).item(), self._machine(), length)
        return cube_simulator.plan(self._record(Cubes), self._machine(), length)

    def play(self, run: Run) -> Mapping[str, float]:
        machine, unevenness = self._machine(), self._record(Unevenness)
        if self.job:
            pattern = self._patterns(self.job).item()
            measured = job_simulator.play(pattern, self._record(JobWork), machine, unevenness, run)
        else:
            measured = cube_simulator.play(self._record(Cubes), machine, unevenness, run)
        return with_rates(measured, self.setting("timestep"), float(self.simulated_time))

    def _set(self, values: Mapping[str, Any]) -> None:
        """Lets `network` be a log, a fit or a preset, which may also bring the `allreduce_noise`."""
        if (source := values.get("network")) is None:
            super()._set(values)
            return
        with located("network"):
            network = Network(source) if isinstance(source, NodeTransport) else load_network(source)
        is_calibrated = self.timed_runs is not None and "timed_runs" not in values
        super()._set({**values, "network": network.costs})
        delays = network.noise(int(np.max(self.ranks_per_node)), self.reduction_algorithm)
        # The runs' times hold their network's noise, so it can be swapped only where both were measured.
        if is_calibrated and (delays is None) != (self.allreduce_noise is None):
            warn("only one of the two networks has a measured allreduce, so they are taken to be equally noisy")
        elif "allreduce_noise" not in values:
            super()._set({"allreduce_noise": delays})

    def _machine(self) -> Machine:
        machine = self._record(Machine)
        return machine._replace(network=shared_by_ranks(self.network, self.ranks_per_node)) if self.job else machine

    def _record(self, kind: type[_Record]) -> _Record:
        """A record whose fields are the parameters of the same names."""
        return kind(*map(self.setting, kind._fields))

    def _patterns(self, job: Job) -> Array:
        return patterns(job, self._record(Size), self.timed_runs, len(self.array_shape))
