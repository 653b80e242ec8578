"""The commands that probe a black-box cache."""

import dataclasses
from collections.abc import Sequence

import click

from fabriclab.cli import output, parsing
from fabriclab.core.errors import FabriclabError, unknown
from fabriclab.rnic.hidden_cache import HiddenCache
from fabriclab.rnic.inputs.probe_patterns import COLUMNS
from fabriclab.rnic.probe import probe_infer, probe_plan


@click.group()
def probe() -> None:
    """Find a cache's structure from timings alone."""


@probe.command()
@click.argument("arguments", nargs=-1, metavar="[FILE]... [NAME=VALUE]...")
@output.formats
def plan(arguments: Sequence[str], form: output.Form) -> None:
    """Write the access patterns to time.

    A pattern touches the addresses 0, stride, ... (count - 1) * stride. A pass of a cycle goes up them, and a pass of a
    zigzag up and back down, so it has twice the accesses. Run warm_up passes, time the next passes, and put the mean
    time of one access in the column time. An address is the number of a connection, a region or a page.

    The bounds are max_capacity=8192, max_ways=16 and max_line_size=256. Given the timings of an earlier plan in FILE,
    this writes the follow-up that tells apart the caches which still fit them.
    """
    files, bounds = parsing.files_and_values(arguments)
    output.write(probe_plan(*files, **bounds), form, COLUMNS)


@probe.command()
@click.argument("arguments", nargs=-1, required=True, metavar="PLAN [NAME=VALUE]...")
@click.option("--seed", default="0", metavar="N", help="The same seed gives the same timings.  [default: 0]")
@output.formats
def simulate(arguments: Sequence[str], seed: str, form: output.Form) -> None:
    """Time a plan on a simulated cache.

    The names are capacity, ways, line_size, policy, indexing, hit_time, miss_penalty and noise.
    """
    files, values = parsing.files_and_values(arguments)
    if len(files) != 1:
        raise FabriclabError("name one plan, as `fabriclab probe plan --csv` writes it")
    names = [field.name for field in dataclasses.fields(HiddenCache)]
    for name in (name for name in values if name not in names):
        raise unknown("property", name, names)
    output.write(HiddenCache(**values).time(files[0], seed), form, COLUMNS)  # type: ignore[arg-type]


@probe.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@output.formats
def infer(files: Sequence[str], form: output.Form) -> None:
    """Infer capacity, ways, line size, policy and miss penalty from timed plans."""
    result = probe_infer(*files)
    if form:
        output.write(result.to_frame(), form)
    else:
        click.echo(result)
