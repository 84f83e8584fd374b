"""Draws the curves that `search.py` sends to standard input. Needs matplotlib.

python search_plot.py FILE
"""

import json
import sys

import matplotlib.pyplot as plt
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

STYLES = {
    "tree": ("#0072b2", "-", 2.4),
    "generic": ("#e69f00", "-", 1.4),
    "islands": ("#009e73", "-", 1.4),
    "independent": ("#777777", ":", 1.6),
    "OpenEvolve": ("#b03a8c", "-", 1.4),
    "OpenEvolve, greedy": ("#b03a8c", "--", 1.2),
}


def main(path: str) -> None:
    panels = json.load(sys.stdin)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kapso", "font.size": 10})
    plt.rcParams["font.family"] = "sans-serif"
    figure, grid = plt.subplots(2, 3, figsize=(10.5, 6.6), sharex=True, layout="constrained")
    for axes, (title, methods) in zip(grid.flat, panels.items(), strict=True):
        for method, points in methods.items():
            color, dashes, width = STYLES[method]
            steps, middle, low, high = zip(*points, strict=True)
            axes.plot(steps, middle, dashes, color=color, linewidth=width, label=method)
            axes.fill_between(steps, low, high, color=color, alpha=0.1, linewidth=0)
        axes.set(title=title, yscale="log", xlim=(0, steps[-1]))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    figure.supxlabel("Evaluations, with a simulated agent", fontsize=10)
    figure.supylabel("Median loss with its 95% interval (lower is better)", fontsize=10)
    handles = grid[0, 0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=len(STYLES), frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


if __name__ == "__main__":
    main(sys.argv[1])
