"""One fruit that a model found."""

from typing import NamedTuple, Tuple

import numpy as np

from .letterboxing import SizeWH


class Detection(NamedTuple):
    """Coordinates are pixels of the image that was given, and the mask is at that image's resolution."""

    class_id: int  # From 0.
    score: float
    box_xyxy: Tuple[float, float, float, float]
    mask: np.ndarray  # Boolean, cropped to the box.
    offset_xy: Tuple[int, int]  # Where the mask's first pixel lies in the image.

    @property
    def window(self) -> Tuple[slice, slice]:
        """The rows and columns of the image that the mask covers: `image[fruit.window][fruit.mask]`."""
        (left, top), (height, width) = self.offset_xy, self.mask.shape
        return slice(top, top + height), slice(left, left + width)

    def run_lengths(self, image_wh: SizeWH) -> np.ndarray:
        """Return COCO's uncompressed counts for the whole image, reading only the cropped mask."""
        (left, top), (height, width) = self.offset_xy, self.mask.shape
        image_w, image_h = image_wh
        # A blank pixel ends each column, unless the columns span the image and so run into each other.
        pitch = height + (height < image_h)
        pixels = np.zeros(width * pitch + 2, bool)
        pixels[1:-1].reshape(width, pitch)[:, :height] = self.mask.T
        edges = (pixels[1:] != pixels[:-1]).nonzero()[0]
        bounds = np.empty(len(edges) + 2, np.int64)
        bounds[0], bounds[-1] = 0, image_w * image_h
        bounds[1:-1] = edges + edges // pitch * (image_h - pitch) + (left * image_h + top)
        counts = bounds[1:] - bounds[:-1]
        return counts if counts[-1] else counts[:-1]
