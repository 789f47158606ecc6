"""Lays a graph with no cycle out in columns, so that every line runs from left to right and past the boxes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

BOX = _WIDTH, _HEIGHT = 188, 58
_GAP_X, _GAP_Y, _LANE, _MARGIN = 64, 18, 6, 28

Edge = tuple[str, str]
_Slot = str | tuple[Edge, int]  # a box, or the place where a long line crosses a column


@dataclass
class Drawing:
    boxes: dict[str, tuple[int, int]] = field(default_factory=dict)  # top left corners
    lines: dict[Edge, str] = field(default_factory=dict)  # SVG paths
    width: int = 0
    height: int = _MARGIN


def draw(parts: Iterable[Mapping[str, Sequence[str]]]) -> Drawing:
    """Each part gives what its nodes need, and is drawn below the one before."""
    drawing = Drawing()
    for needs in parts:
        _add(drawing, needs)
    return drawing


def _columns(needs: Mapping[str, Sequence[str]]) -> dict[str, int]:
    order, column = list(TopologicalSorter(needs).static_order()), dict[str, int]()
    for node in order:
        column[node] = max((column[need] + 1 for need in needs[node]), default=0)
    for node in reversed(order):  # each stands as near to its first dependent as it can
        column[node] = min((column[other] - 1 for other in needs if node in needs[other]), default=column[node])
    return column


def _add(drawing: Drawing, needs: Mapping[str, Sequence[str]]) -> None:
    column: dict[_Slot, int] = dict(sorted(_columns(needs).items()))
    routes: dict[Edge, list[_Slot]] = {}
    for edge in ((need, node) for node in sorted(needs) for need in needs[node]):
        crossings: dict[_Slot, int] = {(edge, at): at for at in range(column[edge[0]] + 1, column[edge[1]])}
        routes[edge] = [edge[0], *crossings, edge[1]]
        column |= crossings
    middle = _middles(column, routes.values())
    top = drawing.height - min(middle[slot] - _size(slot) / 2 for slot in column)
    place = {slot: (_MARGIN + at * (_WIDTH + _GAP_X), round(top + middle[slot])) for slot, at in column.items()}
    drawing.boxes |= {
        node: (place[node][0], place[node][1] - _HEIGHT // 2) for node in sorted(needs, key=place.__getitem__)
    }
    drawing.lines |= {edge: _path([place[slot] for slot in route]) for edge, route in routes.items()}
    drawing.width = max(drawing.width, *(x + _WIDTH + _MARGIN for x, _ in place.values()))
    drawing.height = max(y + _size(slot) // 2 for slot, (_, y) in place.items()) + _MARGIN


def _size(slot: _Slot) -> int:
    return _HEIGHT if isinstance(slot, str) else _LANE


def _middles(column: Mapping[_Slot, int], routes: Iterable[list[_Slot]]) -> dict[_Slot, float]:
    """Passes back and forth, sorting each column by its neighbours' positions, which removes most crossings."""
    before, after, columns = defaultdict(list), defaultdict(list), defaultdict(list)
    for left, right in (pair for route in routes for pair in pairwise(route)):
        before[right].append(left)
        after[left].append(right)
    for slot, at in column.items():
        columns[at].append(slot)
    middle = dict.fromkeys(column, 0.0)
    for neighbours in (before, after, before):
        for at in sorted(columns, reverse=neighbours is after):
            ideal = {slot: fmean(middle[other] for other in neighbours[slot] or [slot]) for slot in columns[at]}
            columns[at].sort(key=ideal.__getitem__)
            floor = float("-inf")
            for slot in columns[at]:
                middle[slot] = max(ideal[slot], floor + _size(slot) / 2)
                floor = middle[slot] + _size(slot) / 2 + _GAP_Y
            pushed = fmean(middle[slot] - ideal[slot] for slot in ideal)
            middle |= {slot: middle[slot] - pushed for slot in ideal}
    return middle


def _path(places: list[tuple[int, int]]) -> str:
    bends = (
        f"{x + _WIDTH} {y} C{x + _WIDTH + _GAP_X // 2} {y} {to_x - _GAP_X // 2} {to_y} {to_x - 2} {to_y}"
        for (x, y), (to_x, to_y) in pairwise(places)
    )
    return "M" + " L".join(bends)
