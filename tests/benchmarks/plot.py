"""The sweeps as one figure: time, queries and memory against the ball, the factors and the width."""

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")
_MARKERS = {"visited": "o", "random": "^"}
_ACROSS = {"ball": "states in the proved ball", "factors": "factors (width 64)", "width": "width (8 factors)"}
_UP = {"CPU seconds": ("seconds", 1), "queries": ("queries", 1), "added MiB": ("bytes", 2**20)}


def draw(results, path):
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    grid = figure.subplots(3, 3, sharex="col", sharey="row", width_ratios=(2, 1, 1))
    trained = dict.fromkeys(row["policy"] for row in results["rows"] if row["sweep"] == "ball")
    colours = dict(zip(trained, _COLOURS, strict=False))
    for panels, (label, (key, unit)) in zip(grid, _UP.items(), strict=True):
        panels[0].set_ylabel(label)
        for panel, sweep in zip(panels, _ACROSS, strict=True):
            panel.set(xscale="log", yscale="log")
            panel.grid(color="0.92")
            for row in (row for row in results["rows"] if row["sweep"] == sweep):
                colour = colours.get(row["policy"], "0.25")
                for run in (run for run in row["runs"] if "seconds" in run):
                    style = _style(colour, _MARKERS[row["states"]], run["status"] == "proved")
                    panel.plot(float(row.get("size", run["ball"])), run[key] / unit, **style)
    for panel, (sweep, label) in zip(grid[-1], _ACROSS.items(), strict=True):
        panel.set_xlabel(label)
        if sizes := [row["size"] for row in results["rows"] if row["sweep"] == sweep and "size" in row]:
            panel.set_xticks(sizes, map(str, sizes))
            panel.set_xticks([], minor=True)
    keys = {name: _style(colour, "s", True) for name, colour in (colours | {"untrained ReLU": "0.25"}).items()}
    keys |= {f"{states} state": _style("0.6", marker, True) for states, marker in _MARKERS.items()}
    keys[f"not exact in {results['limit']} s"] = _style("0.4", "^", False)
    figure.legend([Line2D([], [], **style) for style in keys.values()], keys, loc="outside upper center", ncols=4)
    path.parent.mkdir(exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "scale", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def _style(colour, marker, filled):
    return {"color": colour, "marker": marker, "markerfacecolor": colour if filled else "none", "linestyle": ""}
