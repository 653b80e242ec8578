"""`link_map`: a topology drawn, with its links in the colours of their loads."""

from typing import Any

import pandas as pd

from fabriclab.core.errors import FabriclabError, unknown

_PLACES = ["x0", "y0", "x1", "y1"]


def link_map(links: pd.DataFrame, value: str, axes: Any, top: float | None = None, colour_bar: bool = True) -> None:
    """Draw one column of a `links` table on the axes, with colours from 0 to `top`. Parallel links are one thick line.

    A line that stands for both directions has the busier one's colour. A torus's link is a stub at its start.
    """
    import seaborn as sns
    from matplotlib.collections import LineCollection

    if not isinstance(links, pd.DataFrame) or not set(_PLACES) <= set(links):
        raise FabriclabError("expected the table `links` of a FatTree, a Torus or a DragonflyPlus")
    if value not in links.select_dtypes("number"):
        raise unknown("column", value, links.select_dtypes("number").columns.drop(_PLACES))
    links = links.sort_values(value, kind="stable")
    lines = LineCollection(
        list(links[_PLACES].to_numpy(float).reshape(-1, 2, 2)),
        array=links[value].to_numpy(),
        cmap=sns.blend_palette([".88", *sns.color_palette("flare", 5), "black"], as_cmap=True),
        linewidths=1.4 * links["links"].to_numpy() ** 0.5,
    )
    lines.set_clim(0, top)
    axes.add_collection(lines)
    places = links[["x0", "y0"]].drop_duplicates()
    axes.plot(places["x0"], places["y0"], ".", color=".3", markersize=3)
    axes.set_axis_off()
    if colour_bar:
        axes.figure.colorbar(lines, ax=axes, label=value.replace("_", " "), shrink=0.8)
