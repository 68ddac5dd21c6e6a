"""COCO's run-length masks as pixels."""

from __future__ import annotations

from typing import Any

from hotcoco import mask as rle

from orchard_data.geometry import Mask

Window = tuple[slice, slice]


def cropped(code: dict[str, Any]) -> tuple[Window, Mask]:
    """Return the rows and columns that a mask spans, and its pixels within them."""
    left, top, width, height = map(int, rle.to_bbox(code))
    window = slice(top, top + height), slice(left, left + width)
    return window, rle.decode(code)[window] > 0
