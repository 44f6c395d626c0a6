"""The sections' results as Markdown. Every "met" and "missed" is worked out here, from the figures beside it."""

from collections import Counter
from statistics import geometric_mean, median

from tests.benchmarks.markdown import TARGET_HEADINGS, table, verdict
from tests.benchmarks.peers import SOLVERS

_MEBIBYTE = 2**20


def targets(results):
    named, spheres = results["named"], results["spheres"]
    rows = [
        *_if_finished("`bfs`, a CartPole DQN region", _region_rows, named["region"], named["region"].values()),
        *_if_finished("`smt`, warehouse", _warehouse_rows, named["warehouse"], named["warehouse"].values()),
    ]
    for engine, runs in spheres.items():
        rows += _if_finished(f"`{engine}`, a black-box region", _sphere_rows, runs, runs)
    lander = named["lunarlander-ppo"]
    rows += _if_finished("LunarLander PPO", _lander_rows, lander, lander.values())
    pairs = {name: (case["explain"], case.get("check", {"status": "absent"})) for name, case in named.items()}
    rows += _if_finished("`check`", _check_rows, pairs, [run for pair in pairs.values() for run in pair])
    return table(TARGET_HEADINGS, rows)


def _if_finished(work, rows_of, case, runs):
    if any(run["status"] not in ("proved", "accepted", "measured", "stopped") for run in runs):
        return [(work, "a run did not finish", "", "**missed**")]
    return [(work + more, measured, target, verdict(met)) for more, measured, target, met in rows_of(case)]


def _region_rows(case):
    ours, paper = (run["queries"] / run["seconds"] for run in (case["explain"], case["paper"]))
    bare, size = case["forward"]["rate"], case["explain"]["region"]["size"]
    rate = f"{_rounded(ours)} states/s"
    yield f" of {size:,}", f"{rate}: {ours / bare:.0%} of the bare forward rate", "70%", ours >= 0.7 * bare
    yield f" of {size:,}", f"{ours / paper:.0f} times the paper's loop", "30 times", ours >= 30 * paper


def _warehouse_rows(case):
    smt, slower = case["explain"], case["explain"]["seconds"] / case["bfs"]["seconds"]
    work, asked = f", a ball of {smt['ball']:,}", smt["queries"] / smt["ball"]
    yield work, f"{_figure(smt['seconds'])} s: {slower:.1f} times `bfs`", "at most 5 times", slower <= 5
    yield work, f"{asked:.2f} times the ball in queries", "at most 2 times", asked <= 2


def _sphere_rows(runs):
    small, large = (run["region"]["size"] for run in runs)
    each, growth = runs[1]["bytes"] / large, runs[1]["seconds"] / runs[0]["seconds"] / (large / small)
    yield f" of {_count(large)}", f"{each:.2f} bytes a state", "at most 40", each <= 40
    measured = f"{_figure(runs[1]['seconds'])} s: a state takes {growth:.2f} times as long as at {_count(small)}"
    yield f" of {_count(large)}", measured, "linear (at most 1.25)", growth <= 1.25


def _lander_rows(case):
    for name, more in (("explain", f", a ball of {_count(case['explain']['ball'])}"), ("default", ", default options")):
        passes = case[name]["seconds"] * case["forward"]["rate"]
        measured = f"{_figure(case[name]['seconds'])} s: {passes / 1e6:.1f} million forward passes"
        yield more, measured, "4 million", passes <= 4e6


def _check_rows(pairs):
    shares = {name: checked["seconds"] / made["seconds"] for name, (made, checked) in pairs.items()}
    worst = max(shares, key=shares.get)
    measured = f"{min(shares.values()):.2f} to {shares[worst]:.2f} ({worst}) of the time to make one"
    yield f", {len(pairs)} certificates", measured, "at most 1", shares[worst] <= 1


def headline(measured, against, lander):
    """All the targets in one table."""
    rows = [_peers_row(against), _hard_row(lander)]
    return "\n".join([targets(measured), *table(("",) * 4, rows).splitlines()[2:]])


def _hard_row(results):
    exact = sum(_exact(run, results["limit"]) for run in results["runs"])
    measured = f"{exact} exact within {results['passes'] // 10**6} million forward passes ({results['limit']:.0f} s)"
    return f"LunarLander DQN, {len(results['runs'])} random states", measured, "18 of 20", verdict(exact >= 18)


def hard(results):
    runs = sorted(results["runs"], key=lambda run: run.get("seconds", float("inf")))
    exact = [run for run in runs if _exact(run, results["limit"])]
    figures = ("",) * 3
    if exact:
        radii = Counter(sorted(run["radius"] for run in exact))
        figures = (
            ", ".join(f"{radius} ({count} states)" if count > 1 else str(radius) for radius, count in radii.items()),
            _count(max(run["ball"] for run in exact)),
            _figure(median(run["seconds"] for run in exact)),
        )
    head = (f"exact in {results['limit']:.0f} s", "radii", "largest ball", "median s")
    text = table(head, [(f"{len(exact)}/{len(runs)}", *figures)])
    if rest := [_radius(run) for run in runs if run not in exact]:
        text += f"\n\nThe radii of the others are proved to lie in: {'; '.join(rest)}."
    return text


def sweeps(results):
    rows = []
    for row in results["rows"]:
        runs = row["runs"]
        exact = [run for run in runs if _exact(run, results["limit"])]
        seconds = [run["seconds"] for run in exact]
        cells = (row["sweep"], row["policy"], row["states"], f"{len(exact)}/{len(runs)}")
        figures = ("",) * 5
        if exact:
            figures = (
                _span([run["radius"] for run in exact if run["radius"]]),
                _count(max(run["ball"] for run in exact)),
                f"{_figure(median(seconds))} / {_figure(max(seconds))}",
                _count(max(run["queries"] for run in exact)),
                f"{max(run['bytes'] for run in exact) / _MEBIBYTE:.0f}",
            )
        rows.append((*cells, *figures))
    head = ("radii", "largest ball", "median / most s", "most queries", "most MiB")
    return table(("sweep", "policy", "states", f"exact in {results['limit']} s", *head), rows)


def _speedups(results):
    """(ours against the best solver, whether ours finished) where the best takes from a second to its limit."""
    for row in results["rows"]:
        best = _best_solver(row)
        if best is not None and best > 1:
            yield best / row["ours"].get("seconds", 2 * results["limit"]), row["ours"]["status"] == "proved"


def _best_solver(row):
    return min((row[name]["seconds"] for name in SOLVERS if "seconds" in row.get(name, ())), default=None)


def _peers_row(results):
    found, work = list(_speedups(results)), "ReLU cases that take the best solver 1 to 60 s"
    if not found:
        return work, "no case qualifies", "10 times", ""
    ratios, unfinished = [ratio for ratio, _ in found], sum(not finished for _, finished in found)
    mean = geometric_mean(ratios)
    measured = f"{mean:.1f} times as fast over {len(found)} cases ({_figure(min(ratios))} to {_figure(max(ratios))})"
    if unfinished:
        measured = f"at most {measured}; ours did not finish {unfinished}"
        if rest := [ratio for ratio, finished in found if finished]:
            measured += f", and is {geometric_mean(rest):.1f} times as fast on the rest"
    return work, measured, "10 times", verdict(mean >= 10 and not unfinished)


def peers(results):
    head, rows, summary = _comparison(results)
    return "\n".join([table(head, rows), "", *summary, "{}: {}.".format(*_peers_row(results))])


def peers_in_brief(results):
    """Each policy's largest ball, against the solvers alone."""
    head, rows, summary = _comparison(results)
    by_policy = {}
    for case, row in zip(results["rows"], rows, strict=True):
        by_policy.setdefault(case["policy"], []).append((case["ours"].get("ball", 0), row))
    columns = ("policy", "ball", "ours", *SOLVERS)
    largest = [[max(cases)[1][head.index(name)] for name in columns] for cases in by_policy.values()]
    won = sum(row[head.index("ours")].startswith("**") for row in rows)
    return "\n".join(
        [table(columns, largest), "", f"Ours is the quickest in {won} of all {len(rows)} cases.", *summary]
    )


def _comparison(results):
    """The headings, a row for each case with its quickest time in bold, and sentences that sum them up."""
    rows, compared, differing, costs = [], 0, 0, []
    for row in results["rows"]:
        ours, cells = row["ours"], {}
        ball, timed = ours.get("ball", 0), {"ours": row["ours"]} | {name: row.get(name, {}) for name in SOLVERS}
        fastest = min((run["seconds"] for run in timed.values() if run.get("status") == "proved"), default=None)
        for name in ("ours", "no Z3", "paper", "forward", *SOLVERS):
            run = row.get(name, {"status": "not run"})
            cells[name] = _time(run, results["limit"])
            if run["status"] == "proved" and name in timed and run["seconds"] == fastest:
                cells[name] = f"**{cells[name]}**"
            if run["status"] == "proved" and name != "ours":
                compared += 1
                if not _consistent(ours, run["radius"]):
                    differing, cells[name] = differing + 1, f"{cells[name]} (radius {run['radius']})"
        mark = "≈" if ours["status"] == "proved" else ">"
        if row["paper"]["status"] == "stopped":
            cells["paper"] = f"{mark} {_figure(ball * row['paper']['seconds'] / row['paper']['queries'])}"
        if "forward" not in row:
            cells["forward"] = f"{mark} {_figure(ball / row['rate'])}"
        if row.get("no Z3", {}).get("status") == "proved":
            costs.append(ours["seconds"] / row["no Z3"]["seconds"])
        rows.append((row["policy"], row["states"], _radius(ours), _count(ball), *cells.values()))
    head = ("policy", "state", "radius", "ball", "ours", "ours, no Z3", "paper's loop", "bare forward", *SOLVERS)
    summary = [f"Of {compared} radii that the others found, {differing} differ from ours."]
    if costs:
        summary.append(
            f"With Z3 our search takes {geometric_mean(costs):.2f} times as long as without (geometric mean)."
        )
    return head, rows, summary


def _consistent(ours, radius):
    if ours["status"] == "proved":
        return radius == ours["radius"]
    return ours.get("radius_at_least", 0) <= (radius or float("inf")) <= (ours.get("radius_at_most") or float("inf"))


def _time(run, limit):
    if run["status"] in ("timeout", "unknown"):
        return f"> {_figure(run.get('limit', limit))}"
    if "seconds" not in run:
        return run["status"]
    return _figure(run["seconds"]) if run["seconds"] >= 0.01 else "< 0.01"  # the CPU clock ticks every 4 ms


def printed(results):
    """For the sections that run as scripts of their own, and print their tables."""
    return results["text"].strip()


def printed_targets(results):
    """The last table that such a section prints, which holds its targets."""
    return printed(results).split("\n\n")[-1]


def machine(*sections):
    return "\n".join(dict.fromkeys(section["machine"] for section in sections))


def _exact(run, limit):
    return run["status"] == "proved" and run["seconds"] <= limit


def _radius(run):
    if run["status"] == "proved":
        return str(run["radius"])
    return f"{run['radius_at_least']} to {run['radius_at_most'] or '∞'}" if "seconds" in run else run["status"]


def _span(numbers):
    return " to ".join(map(str, sorted({min(numbers), max(numbers)}))) if numbers else ""


def _count(number):
    return f"{number:,}" if number < 10**5 else f"{number:.0e}".replace("e+0", "e").replace("e+", "e")


def _rounded(number):
    return f"{float(f'{number:.3g}'):,.0f}"


def _figure(number):
    return f"{number:.2g}" if number < 10 else _count(round(number))


# By the name in the page's marker comments: what draws the block, and the sections that it needs.
BLOCKS = {
    "targets": (headline, ("targets", "peers", "hard")),
    "peers": (peers_in_brief, ("peers",)),
    "plants": (printed_targets, ("plants",)),
    "speed": (printed, ("speed",)),
    "cores": (printed, ("cores",)),
    "commands": (printed, ("commands",)),
    "why": (printed_targets, ("why",)),
    "regions": (printed_targets, ("regions",)),
    "machine": (machine, ("targets", "peers", "hard")),
}
ALONE = {"targets": targets, "peers": peers, "hard": hard, "sweeps": sweeps}
ALONE |= dict.fromkeys(("closed_loop", "plants", "speed", "cores", "commands", "regions", "why", "audit"), printed)
