"""The definitions by plain enumeration, in rationals. It uses nothing of the product, not even its expressions."""

from fractions import Fraction
from functools import cache


class Reference:
    def __init__(self, system, prop):
        self.system, self.prop = system, prop
        self.texts = [prop.get(key) or "True" for key in ("when", "always" if "always" in prop else "eventually")]
        self.depth, layer = {}, {(state, False) for state in system.initial}
        for depth in range(10**6):
            if not layer:
                break
            self.depth |= dict.fromkeys(layer, depth)
            layer = {after for node in layer for row in self.rows(node).values() for after in row} - set(self.depth)

    def may_see(self, state, other):
        dx, dy = abs(state[0] - other[0]), abs(state[1] - other[1])
        dy = {"numerical": dy, "cyclic": min(dy, self.system.height - dy), "categorical": min(dy, 1)}[self.system.kind]
        if "tolerance" in self.prop:
            return dx <= self.prop["tolerance"].get("x", 0) and dy <= self.prop["tolerance"].get("y", 0)
        frozen = self.prop.get("freeze", ())
        return dx + dy <= self.prop.get("noise", 0) and not ("x" in frozen and dx) and not ("y" in frozen and dy)

    def actions(self, node):
        state, ended = node
        seen = (other for other in self.system.valid if self.may_see(state, other))
        return [None] if ended else sorted({self.system.choice[other] for other in seen})

    def rows(self, node):
        return {action: {} if node[1] else self.system.table[node[0], action] for action in self.actions(node)}

    def holds(self, which, node, action):
        text, (x, y) = self.texts[which], node[0]
        return not (node[1] and "action" in text) and eval(_compiled(text), {"x": x, "y": y, "action": action})

    def always(self):
        """(violations, vacuous, the steps of a shortest trace)"""
        nodes = self.depth if self.prop.get("over") == "reachable" else {(s, False): 0 for s in self.system.valid}
        nodes = {node: d for node, d in nodes.items() if not (node[1] and "action" in "".join(self.texts))}
        pairs = [(node, action) for node in nodes for action in self.actions(node) if self.holds(0, node, action)]
        bad = {node for node, action in pairs if not self.holds(1, node, action)}
        return len({state for state, _ in bad}), not pairs, min((nodes[node] for node in bad), default=None)

    def open_rows(self, node):
        return [row for action, row in self.rows(node).items() if not self.holds(1, node, action)]

    def within(self, steps):
        """Each node's least probability of meeting the goal in so many steps."""
        rows = {node: self.open_rows(node) for node in self.depth}
        values = dict.fromkeys(rows, Fraction(0))
        for _ in range(steps + 1):
            values = {node: min((_expected(row, values) for row in rows[node]), default=Fraction(1)) for node in rows}
        return values

    def failing_starts(self):
        values = self.within(self.prop.get("within", len(self.depth)))
        return sum(values[state, False] < 1 for state in self.system.initial)

    def shortest_failure(self):
        """The states in a shortest trace that ends, loops or runs out of steps without meeting the goal."""
        paths = [((state, False),) for state in self.system.initial]
        while paths := [path for path in paths if self.open_rows(path[-1])]:
            longer = [(*path, after) for path in paths for after in set().union(*self.open_rows(path[-1]))]
            timed_out = len(paths[0]) - 1 == self.prop.get("within")
            if timed_out or any(path[-1][1] for path in paths) or any(path[-1] in path[:-1] for path in longer):
                return len(paths[0])
            paths = longer
        return None

    def probability(self):
        values = self.within(self.prop["within"]) if "within" in self.prop else self._limit()
        return sum(p * values[state, False] for state, p in self.system.initial.items())

    def _limit(self):
        early = self.within(len(self.depth))
        rows = {node: self.open_rows(node) for node in self.depth if early[node] and self.open_rows(node)}
        strategy = {node: options[0] for node, options in rows.items()}
        while True:
            values = early | _solve(strategy, early)
            better = {n: row for n in rows for row in rows[n] if _expected(row, values) < values[n]}
            if not better:
                return values
            strategy |= better


@cache
def _compiled(text):
    return compile(text, "<condition>", "eval")


def _expected(row, values):
    return sum((p * values[after] for after, p in row.items()), Fraction(0))


def _solve(rows, known):
    """Gauss-Jordan elimination for v = P v, with the nodes outside `rows` known."""
    nodes = list(rows)
    matrix = [
        [Fraction(n == m) - rows[n].get(m, 0) for m in nodes]
        + [sum(p * known[m] for m, p in rows[n].items() if m not in rows)]
        for n in nodes
    ]
    for i in range(len(nodes)):
        pivot = [entry / matrix[i][i] for entry in matrix[i]]
        matrix = [[a - row[i] * b for a, b in zip(row, pivot, strict=True)] for row in matrix]
        matrix[i] = pivot
    return {node: row[-1] for node, row in zip(nodes, matrix, strict=True)}
