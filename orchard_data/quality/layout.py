"""Where overlapping images lie relative to each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import shapely
from numpy.typing import NDArray

Key = TypeVar("Key", bound=Hashable)

DRIFT_MARGIN = 1.0  # View pixels by which a place in a mosaic may be off.


def gather(indices: Iterable[int], key: Callable[[int], Key | None]) -> dict[Key, list[int]]:
    """Return the indices by key, leaving out those without one."""
    gathered = defaultdict(list)
    for index in indices:
        if (value := key(index)) is not None:
            gathered[value].append(index)
    return dict(gathered)


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """Images that overlap, directly or through others, form a mosaic in which each has a place.

    Two images share pixels if their places in one mosaic meet, or if they are linked: a pass that
    comes back on itself drifts too far for places alone.
    """

    mosaic: list[int]  # For each image, a number that its mosaic alone has.
    places_xyxy: NDArray[np.float64]  # In view pixels.
    links: list[tuple[int, int]]

    @classmethod
    def apart(cls, count: int) -> Layout:
        """Return a layout in which nothing overlaps, to split by keys and time alone."""
        return Stitcher([(1, 1)] * count).layout()

    def overlapping(self, these: Sequence[int], those: Sequence[int], margin: float) -> dict[int, int]:
        """Return each of `these` that shares pixels with one of `those`, with one such.

        The places of `these` are first grown by `margin`, or shrunk if it is negative.
        """
        ours, theirs = set(these), set(those)
        found: dict[int, int] = {}
        others_by_mosaic = gather(those, self.mosaic.__getitem__)
        for mosaic, members in gather(these, self.mosaic.__getitem__).items():
            if others := others_by_mosaic.get(mosaic):
                tree = shapely.STRtree(shapely.box(*self.places_xyxy[others].T))
                places = shapely.box(*(self.places_xyxy[members] + np.array([-1, -1, 1, 1]) * margin).T)
                # One hit each: listing them all is quadratic for a camera that stands still.
                hits = tree.query_nearest(places, max_distance=1e-6, all_matches=False)
                found |= {members[a]: others[b] for a, b in hits.T}
        return found | {
            a: b for link in self.links for a, b in (link, link[::-1]) if a in ours and b in theirs
        }


class Stitcher:
    """Builds a layout, link by link."""

    def __init__(self, sizes_wh: Sequence[tuple[float, float]]) -> None:
        self.sizes_wh = sizes_wh
        self.corners = [(0.0, 0.0)] * len(sizes_wh)
        self.mosaic = list(range(len(sizes_wh)))
        self.members = [[index] for index in self.mosaic]
        self.links: list[tuple[int, int]] = []

    def meet(self, a: int, b: int) -> bool:
        (ax, ay), (bx, by) = self.corners[a], self.corners[b]
        (aw, ah), (bw, bh) = self.sizes_wh[a], self.sizes_wh[b]
        return self.mosaic[a] == self.mosaic[b] and -bw < bx - ax < aw and -bh < by - ay < ah

    def link(self, a: int, b: int, dx: float, dy: float) -> None:
        """Record that `b` lies at (dx, dy) from `a`, and move the smaller of their mosaics to fit."""
        self.links.append((a, b))
        if self.mosaic[a] == self.mosaic[b]:
            return
        if len(self.members[self.mosaic[a]]) < len(self.members[self.mosaic[b]]):
            a, b, dx, dy = b, a, -dx, -dy
        (ax, ay), (bx, by) = self.corners[a], self.corners[b]
        moved, self.members[self.mosaic[b]] = self.members[self.mosaic[b]], []
        self.members[self.mosaic[a]] += moved
        for index in moved:
            x, y = self.corners[index]
            self.corners[index] = (x + ax + dx - bx, y + ay + dy - by)
            self.mosaic[index] = self.mosaic[a]

    def layout(self) -> Layout:
        corners = np.reshape(self.corners, (-1, 2))
        return Layout(
            self.mosaic, np.hstack([corners, corners + np.reshape(self.sizes_wh, (-1, 2))]), self.links
        )
