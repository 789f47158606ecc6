"""Spend as stacked bars. Every measure is a percentage, so the chart fits any width and its text keeps its size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from skyctl.model.capacity import dollars
from skyctl.model.member import top_of
from skyctl.model.spend import Span

HOUR, DAY = 3600, 86_400
_NAMED_SERIES, _MOST_LEVELS, _MOST_TICKS = 5, 5, 5


@dataclass(frozen=True)
class Period:
    name: str
    step: int  # seconds in a bar
    count: int

    @property
    def unit(self) -> str:
        return "day" if self.step == DAY else "hour"

    def start(self, now: float) -> float:
        return (now // self.step - self.count + 1) * self.step

    def label(self, moment: float) -> str:
        date = datetime.fromtimestamp(moment, UTC)
        return f"{date.day} {date:%b}" if self.step == DAY else f"{date:%H:%M}"


@dataclass(frozen=True)
class Bar:
    series: int
    x: float
    y: float
    width: float
    height: float
    title: str


@dataclass(frozen=True)
class Chart:
    series: list[str]
    bars: list[Bar]
    levels: list[tuple[float, str]]
    ticks: list[tuple[float, str]]


def chart_of(spans: Iterable[Span], costliest: Sequence[str], period: Period, now: float) -> Chart | None:
    """None where nothing has cost anything."""
    series = [*costliest[:_NAMED_SERIES], *["All others"] * (len(costliest) > _NAMED_SERIES)]
    stacks, start, slot = _stacks(spans, series, period, now), period.start(now), 100 / period.count
    if not (highest := max(map(sum, stacks))):
        return None
    rise = _round_step(highest / _MOST_LEVELS)
    levels = math.ceil(highest / rise)
    bars = []
    for index, stack in enumerate(stacks):
        y, when = 100.0, period.label(start + index * period.step)
        for number, cost in ((number, cost) for number, cost in enumerate(stack) if cost):
            y -= (height := 100 * cost / (levels * rise))
            measures = (round(value, 2) for value in ((index + 0.15) * slot, y, 0.7 * slot, height))
            x, top, width, height = measures
            title = f"{when}, {series[number]}: {dollars(cost)} of {dollars(sum(stack))}"
            bars.append(Bar(number, x, top, width, height, title))
    labelled = range(period.count - 1, -1, -math.ceil(period.count / _MOST_TICKS))
    digits = 0 if rise >= 1 else max(2, -math.floor(math.log10(rise)))
    return Chart(
        series,
        bars,
        [(100 - 100 * level / levels, f"${level * rise:,.{digits}f}") for level in range(levels + 1)],
        [((index + 0.5) * slot, period.label(start + index * period.step)) for index in labelled],
    )


def _stacks(spans: Iterable[Span], series: list[str], period: Period, now: float) -> list[list[float]]:
    stacks, start = [[0.0] * len(series) for _ in range(period.count)], period.start(now)
    for span in spans:
        address, began, ended = top_of(span.address), max(span.began, start), min(span.ended or now, now)
        while began < ended and span.hourly_cost:
            index = int((began - start) // period.step)
            stop = min(start + (index + 1) * period.step, ended)
            stacks[index][series.index(address) if address in series else -1] += (
                (stop - began) / HOUR * span.hourly_cost
            )
            began = stop
    return stacks


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
