"""The timestep of a real job, with every message that its code sends."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, get_args

import numpy as np

from fabriclab.core.parameters import Array
from fabriclab.core.simulation import Plan, Run
from fabriclab.engine.schedule import Round, at_once
from fabriclab.md.inputs import phases
from fabriclab.md.inputs.job import Exchange, JobWork, Pattern, Phase
from fabriclab.md.inputs.machine import Machine, Unevenness
from fabriclab.md.inputs.routes import Team, sent
from fabriclab.md.inputs.timed_runs import scale_at, work_scale
from fabriclab.md.simulator import steps

_FEWEST_STEPS = 10


class Recurring(NamedTuple):
    """Messages that go `per_step` times in the mean step. `start`, from 0 to 1, says in which steps."""

    play: steps.Phase
    per_step: float
    start: float

    def times_in(self, step: int) -> int:
        return int(self.start + (step + 1) * self.per_step) - int(self.start + step * self.per_step)


def _rounds(exchange: Exchange, ranks: int) -> list[Round]:
    members = np.arange(exchange.route.team.size)
    targets, weights = sent(exchange.route, members)
    sources = np.broadcast_to(exchange.route.team.rank_of(members)[:, None], targets.shape)
    used = weights > 0
    return at_once(sources[used], targets[used], np.ceil(weights[used] * exchange.size), ranks) if used.any() else []


def _in_step_number(step: int, recurring: Sequence[Recurring], ready: Array) -> Array:
    """Plays the messages that fall in that step. They take turns, as a solver's messages out and back do."""
    counts = [each.times_in(step) for each in recurring]
    for turn in range(max(counts, default=0)):
        for each, count in zip(recurring, counts, strict=True):
            ready = each.play(ready) if turn < count else ready
    return ready


def _work_on_mesh(team: Team, time: float, ready: Array) -> Array:
    """A rank that does only PME can begin when all those that it serves have their positions."""
    if not team.pme_ranks:
        return ready + time
    members, ready = np.arange(team.size), ready.copy()
    servers = team.other().rank_of(team.server_of(members))
    np.maximum.at(ready, servers, ready[team.rank_of(members)])
    ready[np.unique(servers)] += time
    return ready


def plan(pattern: Pattern, machine: Machine, length: int | None) -> Plan:
    peers = [int(np.count_nonzero(sent(each.route, np.array([0])).weights)) + 1 for each in pattern.exchanges]
    counts = [each.per_step for each in pattern.exchanges]
    reductions = sum(each.per_step for each in pattern.reductions)
    # Each step is played twice: as it comes, and for ranks in step.
    effort = steps.Effort(2 * np.dot(peers, counts), sum(peers), max(peers, default=1), 2 * sum(counts), 2 * reductions)
    return steps.plan(effort, machine, length, fewest=_FEWEST_STEPS)


def play(pattern: Pattern, job: JobWork, machine: Machine, unevenness: Unevenness, run: Run) -> dict[str, float]:
    atoms, runs, list_cost = job.atoms, job.timed_runs, job.neighbour_cost / job.neighbour_interval
    costs = {
        "force_time": job.cost_per_atom,
        "pme_time": job.mesh_points * job.point_cost,
        "other_time": job.integration_cost,
    }
    ranks, team = machine.rank_count, pattern.team
    # The timed runs show that messages take this many times as long as counted. The runner cannot stretch them, so
    # the work is shortened by that factor instead, and all times are multiplied by it at the end.
    message_scale = float(scale_at(runs, "message_scale", ranks))

    def work(part: str, workers: int) -> float:
        return float(work_scale(runs, part, workers, atoms)) * costs[part] * atoms / workers / message_scale

    rounds = [_rounds(each, ranks) for each in pattern.exchanges]
    network = steps.Network(machine, [each for own in rounds for each in own], run)
    start = run.rng.random()
    recurring: dict[str, list[Recurring]] = {phase: [] for phase in get_args(Phase)}
    for exchange, own in zip(pattern.exchanges, rounds, strict=True):
        recurring[exchange.phase].append(Recurring(partial(network.burst, own), exchange.per_step, start))
    recurring["reductions"] = [
        Recurring(network.allreduce(round(size)), per_step, start) for size, per_step in pattern.reductions if per_step
    ]

    def messages(step: int) -> dict[str, steps.Phase]:
        return {phase: partial(_in_step_number, step, each) for phase, each in recurring.items()}

    has_atoms, holders = np.zeros(ranks), team.rank_of(np.arange(team.size))
    has_atoms[holders] = 1
    workers = ranks - team.pme_ranks
    forces = has_atoms * work("force_time", workers)
    forces[holders] *= steps.loads(team.size, unevenness.imbalance, run.rng)
    other = has_atoms * (work("other_time", workers) + list_cost * atoms / workers / message_scale)
    on_mesh = {"pme": partial(_work_on_mesh, team, work("pme_time", team.pme_ranks or ranks))}
    graph, now, marks = phases.of_job(team.pme_ranks > 0), np.zeros(ranks), []
    for step, jitter in enumerate(steps.delays(unevenness, ranks, run)):
        own_work = {"forces": forces, "jitter": has_atoms * jitter / message_scale, "other_work": other}
        now = steps.one_step(graph, messages(step) | on_mesh, own_work, now)
        marks.append((now.max() * message_scale, network.messages / ranks, network.bytes / ranks))
    step_time, sent_messages, sent_bytes = np.subtract(marks[-1], marks[steps.WARM_UP - 1]) / run.length
    in_step = {
        phase: message_scale * np.mean([messages(step)[phase](np.zeros(ranks)).max() for step in range(run.length)])
        for phase in recurring
    }
    return {
        "step_time": step_time,
        "efficiency": (sum(costs.values()) + list_cost) * atoms / ranks / step_time,
        "exchange_time": in_step["halo"] + in_step["force_return"],
        "communication_time": sum(in_step.values()),
        "sent_messages": sent_messages,
        "sent_bytes": sent_bytes,
    }
