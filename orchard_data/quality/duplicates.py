"""Which images only repeat another."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from orchard_data.quality.overlap import Layout, shared_parts
from orchard_data.quality.signature import VIEW_SIDE, Signature

MIN_SIMILARITY = 0.95
MAX_SHIFT_PX = 10
MAX_SHIFT = 0.016  # Of the long side, where that is more.

_LATER_COPY_DISCOUNT = 0.8
_NEAREST = 4


@dataclass(frozen=True, slots=True)
class Duplicate:
    twin: int
    score: float

    def reason(self, twin_name: str) -> str:
        return f"repeats {twin_name} (similarity {self.score:.3f})"


def find_duplicates(
    signatures: Sequence[Signature], layout: Layout, ranks: Mapping[int, tuple[int, ...]]
) -> dict[int, Duplicate]:
    """Return those of the images in `ranks` that repeat a better one: of higher rank, then sharper.

    An image is compared only with images that are kept, so a slow pan thins and does not collapse.
    """
    corners = layout.places_xyxy[:, :2].tolist()

    def is_near(a: int, b: int) -> bool:
        reach = VIEW_SIDE * max(MAX_SHIFT, MAX_SHIFT_PX / max(*signatures[a].size_wh, 200))
        (ax, ay), (bx, by) = corners[a], corners[b]
        return layout.mosaic[a] == layout.mosaic[b] and (ax - bx) ** 2 + (ay - by) ** 2 <= reach**2

    def spot(index: int) -> tuple[int, float, int]:
        # Along a slanted line, so that a level pan and an upright one both come out in order.
        return layout.mosaic[index], corners[index][0] + 0.6 * corners[index][1], index

    def best_twin(index: int) -> Duplicate | None:
        at = bisect_left(kept, spot(index))
        twins = [
            Duplicate(
                twin,
                _similarity(signatures[twin], signatures[index], *np.subtract(corners[index], corners[twin])),
            )
            for *_, twin in kept[max(at - _NEAREST, 0) : at + _NEAREST]
            if is_near(index, twin)
        ]
        return max(
            (twin for twin in twins if twin.score >= MIN_SIMILARITY), key=lambda t: t.score, default=None
        )

    # Noise and JPEG blocks pass for a little sharpness: a later copy must be clearly sharper to win.
    later = {b for a, b in layout.links if is_near(a, b)}
    merit = {i: signatures[i].sharpness * (_LATER_COPY_DISCOUNT if i in later else 1) for i in ranks}
    kept: list[tuple[int, float, int]] = []
    dropped = {}
    for index in sorted(ranks, key=lambda i: (ranks[i], merit[i], -i), reverse=True):
        if twin := best_twin(index):
            dropped[index] = twin
        else:
            insort(kept, spot(index))
    # A closer twin may have been kept since. Naming it makes the result the same when ranks favour the kept.
    return {index: best_twin(index) or twin for index, twin in sorted(dropped.items())}


def _similarity(first: Signature, second: Signature, dx: float, dy: float) -> float:
    if np.array_equal(first.thumbnail, second.thumbnail):
        return 1.0
    parts = shared_parts(first.thumbnail, second.thumbnail, dx, dy)
    if first.thumbnail.shape != second.thumbnail.shape or not parts[0].size:
        return 0.0
    a, b = ((cv2.blur(part, (2, 2)) - cv2.blur(part, (8, 8))).ravel() for part in parts)
    return float(a @ b / np.sqrt((a @ a) * (b @ b) + 1))
