"""Conditions on states and on the policy's answer. They are exact, having no division or functions such as `sin`."""

import ast
from collections.abc import Mapping, Sequence

from ..factors import Dimension
from .parser import Parser
from .source import Source

_ONLY_IN_PROPERTIES = "has no meaning here. It belongs in properties, of a domain that lists `actions`."


class StateParser(Parser):
    """Its variables are the factors, and then the heads of the action. A plain action is one head."""

    language = "Use numbers, quoted labels, factor names, + - *, abs, min, max, comparisons, in, and, or, not, if-else."
    chained = (ast.Add, ast.Sub)

    def __init__(
        self,
        factors: Sequence[Dimension],
        shorthands: Mapping[str, str],
        heads: Sequence[Dimension],
        controls: Sequence[str],
    ) -> None:
        named = [*factors, *heads]
        super().__init__([one.name for one in named], {one.name: one.labels for one in named if one.labels}, shorthands)
        self._heads, self._controls, self._first_head = heads, controls, len(factors)
        self._named |= {name: self._add("output", value=index) for index, name in enumerate(controls)}

    def _lower(self, source: Source, tree: ast.expr, depth: int) -> int:
        match tree:
            case ast.Call(func=ast.Name(id="score"), args=arguments, keywords=[]):
                return self._add("output", value=self._score(source, arguments))
        return super()._lower(source, tree, depth)

    def _score(self, source: Source, arguments: Sequence[ast.expr]) -> int:
        """The index among the outputs that `score(...)` names: by that index, by an action, or by a head and action."""
        if not self._heads:
            source.refuse(f"`score` {_ONLY_IN_PROPERTIES}")
        scores = [(head, code) for head in self._heads for code in range(head.size)]
        match arguments:
            case [ast.Constant(value=int(place))] if type(place) is int:
                found = [place] if place < len(scores) else []
            case [ast.Constant(value=str(label))]:
                found = [i for i, (head, code) in enumerate(scores) if head.value(code) == label]
            case [ast.Name(id=name) | ast.Constant(value=name), ast.Constant(value=own)]:
                found = [
                    i for i, (head, code) in enumerate(scores) if head.name == name and own in (code, head.value(code))
                ]
            case _:
                found = []
        if len(found) != 1:
            given = ", ".join(map(source.spelling, arguments))
            each = (f"{head.name}, " if len(self._heads) > 1 else "" for head, _ in scores)
            known = [f"score({name}{head.value(code)!r})" for name, (head, code) in zip(each, scores, strict=True)]
            source.refuse(f"score({given:.80}) is not the score of one action.", (f"score({given})", known))
        return found[0]

    def _built_in(self, source: Source, name: str) -> int:
        if name == "action" and (parts := self._controls or [head.name for head in self._heads]):
            source.refuse(f"this policy has no single `action`. Speak of its parts by name: {', '.join(parts):.200}.")
        if name == "action":
            source.refuse(f"`action` {_ONLY_IN_PROPERTIES}")
        return super()._built_in(source, name)

    def _label_as_number(self, source: Source, place: int) -> int:
        """An action may be used as a number, its index. A factor's label may not."""
        if not self._first_head <= place < self.width:
            example = self._labels[place][0]
            source.refuse(f"a label is used as a number. Compare it by name with ==, != or in: {example!r}.")
        return place

    def _same_label(self, source: Source, a: int, b: int) -> int:
        return self._add("same_label", a, b)
