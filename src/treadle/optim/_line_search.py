"""A step along a line that meets the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6).

Its constants and safeguards have PyTorch's values, so that both try the same points.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from treadle._tensor.tensor import Tensor

DECREASE = 1e-4
"""The least part of the fall that the first slope promises."""
FLATNESS = 0.9
"""The greatest part of the first slope that may be left."""


class Point(NamedTuple):
    distance: float
    loss: float
    slope: float
    gradient: Tensor


class LineSearch:
    """`probe` evaluates the loss at a distance from `start`, at most `most_probes` times."""

    def __init__(self, probe: Callable[[float], Point], start: Point, most_probes: int) -> None:
        self._probe, self._start, self._left = probe, start, most_probes

    def run(self, distance: float, resolution: float) -> Point:
        """Go further and further from a first guess, until a good point is found or has been passed."""
        before, point, probes = self._start, self._try(distance), 1
        while self._left > 0:
            if not self._has_fallen(point) or (probes > 2 and point.loss >= before.loss):
                return self._narrow(before, point, resolution)
            if self._is_flat(point):
                return point
            if point.slope >= 0:
                return self._narrow(before, point, resolution)
            nearest = point.distance + (point.distance - before.distance) / 100
            before, point = point, self._try(_lowest_of_cubic(before, point, nearest, point.distance * 10))
            probes += 1
        return _by_loss(self._start, point)[0]

    def _narrow(self, one: Point, other: Point, resolution: float) -> Point:
        """Shrink an interval that holds a good point."""
        (best, far), hugging = _by_loss(one, other), False
        while self._left > 0 and abs(best.distance - far.distance) >= resolution:
            low, high = sorted([best.distance, far.distance])
            guess = _lowest_of_cubic(best, far, low, high)
            # A guess close to an end gains little, so it is allowed only once in a row.
            inner = min(max(guess, low + (high - low) / 10), high - (high - low) / 10)
            hugging = guess != inner and low < guess < high and not hugging
            point = self._try(guess if hugging else inner)
            if not self._has_fallen(point) or point.loss >= best.loss:
                best, far = _by_loss(best, point)
            elif self._is_flat(point):
                return point
            else:
                best, far = point, best if point.slope * (far.distance - best.distance) >= 0 else far
        return best

    def _try(self, distance: float) -> Point:
        self._left -= 1
        return self._probe(distance)

    def _has_fallen(self, point: Point) -> bool:
        """A loss of NaN has not, so the search draws back from it."""
        return point.loss <= self._start.loss + DECREASE * point.distance * self._start.slope

    def _is_flat(self, point: Point) -> bool:
        return abs(point.slope) <= -FLATNESS * self._start.slope


def _by_loss(one: Point, other: Point) -> tuple[Point, Point]:
    return (other, one) if other.loss < one.loss else (one, other)


def _lowest_of_cubic(one: Point, other: Point, low: float, high: float) -> float:
    """The minimum of the cubic with these values and slopes, held within bounds; or their middle."""
    width = other.distance - one.distance
    try:
        bend = one.slope + other.slope - 3 * (other.loss - one.loss) / width
        root = math.copysign(math.sqrt(bend * bend - one.slope * other.slope), width)
        lowest = other.distance - width * (other.slope + root - bend) / (other.slope - one.slope + 2 * root)
    except (ValueError, ZeroDivisionError):  # it has none
        lowest = math.nan
    return (low + high) / 2 if math.isnan(lowest) else min(max(lowest, low), high)
