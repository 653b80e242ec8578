"""The kernel's time for one move of a slider, in `explore` and in `interact` with seaborn."""

import nbformat
from nbclient import NotebookClient

CODE = """
import itertools, ipywidgets, matplotlib.pyplot as plt, numpy as np, seaborn as sns
import fabriclab as fl
from timing import medians, seconds

connections = np.geomspace(128, 131072, 120)
explorer = fl.explore(fl.Rnic(), x="connections", over=connections)
display(explorer)

@ipywidgets.interact(capacity=[512, 1024, 2048])
def usual(capacity=1024):
    sns.set_theme(style="whitegrid")
    axes = plt.figure(figsize=(7.5, 4), dpi=100).gca()
    sns.lineplot(x=connections, y=40 / (1 + 4 * np.maximum(0, 1 - capacity / connections)), ax=axes)
    axes.set(xscale="log", xlabel="connections", ylabel="message rate (Mop/s)")
    plt.show()

def mover(control):
    values = itertools.cycle([512, 2048])
    return lambda: seconds(lambda: setattr(control, "value", next(values)))

ours, theirs = medians(mover(explorer.controls["capacity"]), mover(usual.widget.children[0]), rounds=21)
"""
REPORT = 'print(f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms, {theirs / ours:.1f} times as fast")'

if __name__ == "__main__":
    from pathlib import Path

    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, [CODE, REPORT])))
    NotebookClient(notebook, resources={"metadata": {"path": Path(__file__).parent}}).execute()
    print(notebook.cells[-1].outputs[0].text, end="")
