"""The command that checks the models against their evidence."""

from collections.abc import Sequence

import click

from fabriclab.cli import output, parsing
from fabriclab.scorecard import validate as scorecard


@click.command()
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@click.option("--quick", is_flag=True, help="Take a few cases of each comparison.")
@click.option("--claims", is_flag=True, help="With --csv or --json, write the papers' claims in place of the rows.")
@output.formats
def validate(models: Sequence[str], quick: bool, claims: bool, form: output.Form) -> None:
    """Run the models against their evidence, and exit with 1 if one misses its tolerance."""
    card = scorecard.validate(*map(parsing.model_class, models), quick=quick, progress=True)
    if form:
        output.write(card.claims if claims else card.table, form)
    else:
        click.echo(repr(card))
    if not card:
        raise SystemExit(1)
