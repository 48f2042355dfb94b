"""The grid of a search, whose default axes follow the units of the data and can be extended."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from sksvm.aliases import Array, Samples
from sksvm.kernels.storage import compute_scale_gamma

#: The number of times that a search may extend its default axes.
MAX_EXTENSION_COUNT = 3
# A smaller relative gain is not worth the slow fits at a larger C, and may be due to tol alone.
_MIN_RELATIVE_GAIN = 1e-3


@dataclass(frozen=True)
class RelativeValue:
    """``10**exponent`` units of a parameter. Each fold has the unit of its training samples."""

    exponent: float


type Value = float | str | RelativeValue


def get_sort_key(value: Value) -> float:
    """Return a key that orders the values of one axis, with a named gamma first."""
    if isinstance(value, RelativeValue):
        return value.exponent
    return 0.0 if isinstance(value, str) else value


class Candidate(NamedTuple):
    """A point of the grid. A classifier has no epsilon."""

    C: Value
    gamma: Value
    epsilon: Value | None = None


def create_axis(
    parameter: int | Iterable[float | str], low: float, high: float, center: float
) -> list[Value]:
    """Return the listed values, or that many from ``10**low`` to ``10**high`` units.

    A single value is at ``10**center`` units.
    """
    if isinstance(parameter, Iterable):
        return list(parameter)
    exponents = np.linspace(low, high, parameter).tolist() if parameter > 1 else [center]
    return [RelativeValue(exponent) for exponent in exponents]


@dataclass(frozen=True)
class Grid:
    """The values of each parameter, by name."""

    axes: dict[str, list[Value]]

    def list_candidates(self) -> list[Candidate]:
        """Return every point, in the order of ``ParameterGrid``."""
        names = sorted(self.axes)
        points = product(*(self.axes[name] for name in names))
        return [Candidate(**dict(zip(names, point, strict=True))) for point in points]

    def extend_axes(self, scores: Array) -> Grid:
        """Add a value at each end of a default axis where the score is best and still rising."""
        names, axes = sorted(self.axes), dict(self.axes)
        table = np.nan_to_num(scores, nan=-np.inf).reshape([len(axes[name]) for name in names])
        best = np.unravel_index(table.argmax(), table.shape)
        for dimension, name in enumerate(names):
            exponents = [each.exponent for each in axes[name] if isinstance(each, RelativeValue)]
            index, last = best[dimension], len(exponents) - 1
            if last < 1 or 0 < index < last:
                continue
            inner = 1 if index == 0 else last - 1
            neighbor_score = table[*best[:dimension], inner, *best[dimension + 1 :]]
            if table[best] > neighbor_score + _MIN_RELATIVE_GAIN * abs(table[best]) > -np.inf:
                step = float(np.clip(exponents[index] - exponents[inner], -1, 1))
                exponents.append(exponents[index] + step)
                axes[name] = [RelativeValue(exponent) for exponent in sorted(exponents)]
        return Grid(axes)


def resolve_candidates(
    candidates: Sequence[Candidate], X: Samples, y: Array, sample_weight: Array
) -> list[dict[str, float | str]]:
    """Return the parameters of each candidate, for a fit on these samples.

    The unit of gamma is ``gamma="scale"``. In regression, that of C and epsilon is the standard
    deviation of y, since multiplying all three by a factor multiplies the model by it.
    """
    units = dict.fromkeys(Candidate._fields, 1.0)
    if isinstance(candidates[0].gamma, RelativeValue):
        units["gamma"] = compute_scale_gamma(X, sample_weight)
    if candidates[0].epsilon is not None and np.ptp(y[sample_weight > 0]) > 0:
        variance = np.cov(y, aweights=sample_weight, ddof=0)
        units["C"] = units["epsilon"] = float(np.sqrt(variance)) or 1.0
    return [_resolve_values(candidate._asdict(), units) for candidate in candidates]


def _resolve_values(
    values: Mapping[str, Value | None], units: Mapping[str, float]
) -> dict[str, float | str]:
    return {
        name: units[name] * 10.0**value.exponent if isinstance(value, RelativeValue) else value
        for name, value in sorted(values.items())
        if value is not None
    }
