"""Lay images that share pixels side by side, as one would to stitch them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from orchard_data.images import Image
from orchard_data.quality.matching import STILL, Candidate, find_candidates
from orchard_data.quality.signature import THUMBNAIL_SCALE, Signature

_CONCLUSIVE_VOTES = 10
_MIN_LIKENESS = 0.6
_MIN_SHARED_PIXELS = 300
_DETAIL = np.array([[-1, -2, -1], [-2, 12, -2], [-1, -2, -1]], np.float32) / 16


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """Images that overlap, directly or through others, form a mosaic in which each has a place.

    Two images share pixels if their places in one mosaic meet, or if they are linked: a pass that
    comes back on itself drifts too far for places alone.
    """

    mosaic: list[int]  # For each image, a number that its mosaic alone has.
    places_xyxy: NDArray[np.float64]
    links: list[tuple[int, int]]


def find_overlaps(signatures: Sequence[Signature]) -> Layout:
    """Work in any order, and find the most when neighbouring frames come one after the other."""
    mosaics = _Mosaics(signatures)
    first_copy: dict[tuple[tuple[int, int], bytes], int] = {}
    for index, signature in enumerate(signatures):
        first = first_copy.setdefault((signature.size_wh, hash(signature.thumbnail.tobytes())), index)
        if first != index:
            mosaics.link(Candidate(first, index, 0, 0, 0))
    distinct = list(first_copy.values())
    if len(distinct) > 1:
        for first, second, dx, dy, votes in find_candidates([signatures[index] for index in distinct]):
            candidate = Candidate(distinct[first], distinct[second], dx, dy, votes)
            if not mosaics.meet(candidate.first, candidate.second) and _holds(candidate, signatures):
                mosaics.link(candidate)
    corners = np.array(mosaics.corners).reshape(-1, 2)
    places = np.hstack([corners, corners + np.reshape(mosaics.sizes, (-1, 2))])
    return Layout(mosaics.mosaic, places, mosaics.links)


def view_shift(before: Signature, after: Signature) -> float | None:
    """Return how far the view has moved, as a fraction of the frame, or None if nothing is in both."""
    width, height = before.view_wh
    for candidate in find_candidates([before, after]):
        if _holds(candidate, [before, after]):
            return float(np.hypot(candidate.dx / width, candidate.dy / height))
    return None


def shared_parts(first: Image, second: Image, dx: float, dy: float) -> tuple[Image, Image]:
    """Return what both thumbnails show, aligned. Each moves by half, so that both are softened alike."""
    dx, dy = dx * THUMBNAIL_SCALE, dy * THUMBNAIL_SCALE
    left, top = max(dx, 0), max(dy, 0)
    width = int(min(first.shape[1], second.shape[1] + dx) - left) - 1
    height = int(min(first.shape[0], second.shape[0] + dy) - top) - 1
    if width < 1 or height < 1:
        return first[:0], second[:0]
    x, y = int(left) + width / 2 + dx % 1 / 2, int(top) + height / 2 + dy % 1 / 2
    return (
        cv2.getRectSubPix(first, (width, height), (x, y), patchType=cv2.CV_32F),
        cv2.getRectSubPix(second, (width, height), (x - dx, y - dy), patchType=cv2.CV_32F),
    )


def likeness(first: Signature, second: Signature, dx: float, dy: float) -> float:
    parts = shared_parts(first.thumbnail, second.thumbnail, dx, dy)
    if parts[0].size < _MIN_SHARED_PIXELS:
        return 0.0
    # Clipping lets every leaf count as much as a post against the sky, which unrelated images also have.
    a, b = (cv2.filter2D(part, -1, _DETAIL).clip(-2, 2).ravel() for part in parts)
    return float(a @ b / np.sqrt((a @ a) * (b @ b) + 1))


def _holds(candidate: Candidate, signatures: Sequence[Signature]) -> bool:
    first, second, dx, dy, votes = candidate
    if votes >= _CONCLUSIVE_VOTES and max(abs(dx), abs(dy)) >= STILL:
        return True
    return likeness(signatures[first], signatures[second], dx, dy) >= _MIN_LIKENESS


class _Mosaics:
    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.sizes = [signature.view_wh for signature in signatures]
        self.corners = [(0.0, 0.0)] * len(signatures)
        self.mosaic = list(range(len(signatures)))
        self.members = [[index] for index in self.mosaic]
        self.links: list[tuple[int, int]] = []

    def meet(self, a: int, b: int) -> bool:
        if self.mosaic[a] != self.mosaic[b]:
            return False
        (ax, ay), (bx, by) = self.corners[a], self.corners[b]
        return (
            -self.sizes[b][0] < bx - ax < self.sizes[a][0] and -self.sizes[b][1] < by - ay < self.sizes[a][1]
        )

    def link(self, candidate: Candidate) -> None:
        a, b, dx, dy, _ = candidate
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
