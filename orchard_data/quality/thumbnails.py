"""Compare two images' thumbnails, given how far the view has moved from the first to the second."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np
from cv2.typing import MatLike

from orchard_data.quality.signature import THUMBNAIL_SCALE, Signature

_MIN_SHARED_PIXELS = 300
_HIGH_PASS = np.array([[-1, -2, -1], [-2, 12, -2], [-1, -2, -1]], np.float32) / 16


def texture_correlation(first: Signature, second: Signature, dx: float, dy: float) -> float:
    """Near 0 for unrelated views. Clipping lets a leaf count as much as a post, which both may have."""
    return _correlate(first, second, dx, dy, lambda part: cv2.filter2D(part, -1, _HIGH_PASS).clip(-2, 2))


def similarity(first: Signature, second: Signature, dx: float, dy: float) -> float:
    """Near 1 for copies, whatever their exposure, noise or compression."""
    if first.thumbnail.shape != second.thumbnail.shape:
        return 0.0
    if np.array_equal(first.thumbnail, second.thumbnail):
        return 1.0
    return _correlate(first, second, dx, dy, lambda part: cv2.blur(part, (2, 2)) - cv2.blur(part, (8, 8)))


def _correlate(
    first: Signature, second: Signature, dx: float, dy: float, detail: Callable[[MatLike], MatLike]
) -> float:
    dx, dy = dx * THUMBNAIL_SCALE, dy * THUMBNAIL_SCALE
    left, top = max(dx, 0), max(dy, 0)
    width = int(min(first.thumbnail.shape[1], second.thumbnail.shape[1] + dx) - left) - 1
    height = int(min(first.thumbnail.shape[0], second.thumbnail.shape[0] + dy) - top) - 1
    if width < 1 or width * height < _MIN_SHARED_PIXELS:
        return 0.0
    # Each takes half of the shift's fraction, so that interpolation softens both alike.
    x, y = int(left) + (width - 1 + dx % 1) / 2, int(top) + (height - 1 + dy % 1) / 2
    a, b = (
        detail(cv2.getRectSubPix(signature.thumbnail, (width, height), centre, patchType=cv2.CV_32F)).ravel()
        for signature, centre in ((first, (x, y)), (second, (x - dx, y - dy)))
    )
    return float(a @ b / np.sqrt((a @ a) * (b @ b) + 1))
