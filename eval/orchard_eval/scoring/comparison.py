"""Whether two models differ: both are scored on the same resamples, so shared luck cancels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from orchard_eval.scoring.intervals import Interval, difference
from orchard_eval.scoring.rows import Row


@dataclass(frozen=True)
class Comparison:
    """A model's row minus the same row of a baseline."""

    differences: dict[str, float | None]
    intervals: dict[str, Interval | None]
    gained: int  # Fruit that the model finds and the baseline misses.
    lost: int

    def is_real(self, figure: str) -> bool | None:
        """Say whether the interval leaves out zero; None where there is no interval."""
        interval = self.intervals[figure]
        return None if interval is None else not interval[0] <= 0 <= interval[1]

    def as_dict(self) -> dict[str, Any]:
        intervals = {f"{figure}_interval": interval for figure, interval in self.intervals.items()}
        return {"gained": self.gained, "lost": self.lost} | self.differences | intervals


def compare(row: Row, baseline: Row) -> Comparison:
    """Compare rows scored on the same truth with the same seed and number of resamples."""
    changes = {
        name: difference(estimate, baseline.estimates[name]) for name, estimate in row.estimates.items()
    }
    return Comparison(
        differences={name: change for name, (change, _) in changes.items()},
        intervals={name: interval for name, (_, interval) in changes.items()},
        gained=int((row.found & ~baseline.found).sum()),
        lost=int((baseline.found & ~row.found).sum()),
    )
