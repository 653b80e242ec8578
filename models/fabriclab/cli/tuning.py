"""The command that writes Open MPI's tuning file."""

from collections.abc import Sequence
from pathlib import Path

import click
import pandas as pd

from fabriclab.advice import rules as advice
from fabriclab.cli import output, parsing
from fabriclab.cli.cases import Cases
from fabriclab.core.errors import FabriclabError
from fabriclab.mpi.collective import Collective
from fabriclab.study.fitting.result import load_fit


@click.command()
@click.argument("values", nargs=-1, metavar="collective=A,B ranks=A,B [NAME=VALUE]...")
@click.option("--from", "sources", metavar="FIT", multiple=True, help="Start from a saved fit or a preset.")
@click.option("--out", metavar="FILE", required=True, help="Where to write the rules.")
def rules(values: Sequence[str], sources: Sequence[str], out: str) -> None:
    """Write an Open MPI rules file, and print the flags that load it.

    size=A,B sets the sizes at which the choice may change. With max_delay= the choice is the robust one over all
    arrival patterns, or over arrival=A,B. The other names are those of `fabriclab describe collective`.
    """
    axes = parsing.axes(values)
    for name in (name for name in ("collective", "ranks") if name not in axes):
        raise FabriclabError(f"{name}= is missing; write, for instance, collective=allreduce,bcast ranks=64,256")
    if "algorithm" in axes:
        raise FabriclabError("algorithm= cannot be given, since it is what the rules choose")
    parsing.refuse_to_overwrite(f"--out {out}", out, [*sources, *axes.get("regimes", [])])
    sizes, arrivals = axes.pop("size", None), axes.pop("arrival", None)
    cases = Cases(Collective(), axes, None, {source: load_fit(source) for source in sources})
    others = cases.table.drop(columns=["collective", "ranks"])
    for name in (name for name in others if others[name].nunique() > 1):
        given = ", ".join(map(str, others[name].unique()))
        raise FabriclabError(f"a rules file is for one machine, so choose one {name}= of {given}")
    settings = {name: others[name].iloc[0] for name in others if name in Collective.parameters()}
    choices = [
        advice.rules(
            model.replace(algorithm=None, ranks=row.ranks, **settings),
            collective=row.collective,
            size=sizes,
            arrivals=arrivals,
        ).choices
        for positions, model in cases.models()
        for row in cases.table.iloc[positions].itertuples()
    ]
    chosen = advice.Rules(pd.concat(choices, ignore_index=True).drop_duplicates())
    flags = chosen.save(out)
    output.note(f"{chosen!r}\nwrote {Path(out)}; give mpirun these flags:")
    click.echo(flags)
