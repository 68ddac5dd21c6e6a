"""Depth as the colour camera sees it, computed as the RealSense SDK's `align` defines it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

Depth = NDArray[np.uint16]  # 0 is unknown.
Pose = NDArray[np.float64]  # 4 x 4, in metres: takes points of one camera to another's frame.

NEAREST_M = 0.07  # No RealSense camera measures anything nearer.
MAX_COLOUR_PIXELS = 16_000_000
MAX_FOOTPRINT = 16  # Colour pixels across one depth pixel; 1080p beside 256 x 144 needs 8.


@dataclass(frozen=True, slots=True)
class Intrinsics:
    """A pinhole camera as the SDK and ROS give it: pixel centres lie at whole numbers."""

    size_wh: tuple[int, int]
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()  # k1, k2, p1, p2, k3.

    @property
    def matrix(self) -> NDArray[np.float64]:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])


def to_pose(rotation: NDArray[np.float64], translation: NDArray[np.float64]) -> Pose:
    return np.block([[rotation, translation[:, None]], [np.zeros(3), 1.0]])


def to_millimetres(depth: Depth, unit_m: float) -> Depth:
    """Scale raw depth. What lies beyond 65.535 m becomes unknown."""
    if abs(unit_m - 0.001) < 1e-9:
        return depth
    scaled = np.rint(depth * np.float32(unit_m * 1000))
    scaled[scaled > np.iinfo(np.uint16).max] = 0
    return scaled.astype(np.uint16)


@dataclass(frozen=True, slots=True)
class Calibration:
    depth: Intrinsics
    colour: Intrinsics
    depth_to_colour: tuple[float, ...]  # A Pose, row by row.
    depth_unit_m: float

    def align(self, depth: Depth) -> Depth:
        """Return millimetres for each colour pixel. Raises ValueError if the calibration cannot be right."""
        if depth.shape[::-1] != self.depth.size_wh or math.prod(self.colour.size_wh) > MAX_COLOUR_PIXELS:
            raise ValueError("its calibration is for another size")
        if not 1e-6 <= self.depth_unit_m <= 1:
            raise ValueError(f"its depth unit is {self.depth_unit_m:g} m")
        return to_millimetres(_aligner(self)(depth), self.depth_unit_m)


class _Aligner:
    """Each depth pixel covers the colour pixels between its projected corners, and the nearest wins."""

    def __init__(self, calibration: Calibration) -> None:
        depth, colour = calibration.depth, calibration.colour
        depth_to_colour = np.reshape(calibration.depth_to_colour, (4, 4))
        if not (np.abs(depth_to_colour[:3, 3]) < [1, 1, NEAREST_M / 2]).all():
            raise ValueError("its two cameras are too far apart")
        self._unit_m = calibration.depth_unit_m
        self._size_wh = colour.size_wh
        self._offset = (colour.matrix @ depth_to_colour[:3, 3]).astype(np.float32)
        width, height = depth.size_wh
        x, y = np.arange(width + 1, dtype=np.float32) - 0.5, np.arange(height + 1, dtype=np.float32) - 0.5
        with np.errstate(all="ignore"):
            turn = (colour.matrix @ depth_to_colour[:3, :3] @ np.linalg.inv(depth.matrix)).astype(np.float32)
            rays = turn[:, 0, None, None] * x + (turn[:, 1, None, None] * y[:, None] + turn[:, 2, None, None])
            far = rays[:2] / rays[2]
            near = rays + self._offset[:, None, None] / NEAREST_M
            near = near[:2] / near[2]
            spans = far[:, 1:, 1:] - far[:, :-1, :-1]
        size = np.array(colour.size_wh)[:, None, None]
        in_view = ((np.maximum(near, far) > -MAX_FOOTPRINT) & (np.minimum(near, far) < size)).all(axis=0)
        left, top, columns, rows = cv2.boundingRect(in_view[:-1, :-1].astype(np.uint8))
        # The depth camera is the wider one: what can never land in the colour image is left out.
        self._window = np.s_[top : top + rows, left : left + columns]
        self._rays = np.ascontiguousarray(rays[:, *self._window])
        self._spans = np.ascontiguousarray(spans[:, *self._window])
        if not (rows and self._spans.min() > 0 and self._spans.max() < MAX_FOOTPRINT):
            raise ValueError("its two cameras do not look at the same scene")
        self._least_wh = [int(span.min()) + 1 for span in self._spans]
        self._kinds_wh = [int(span.max()) - int(span.min()) + 2 for span in self._spans]
        self._undistorted_xy = _undistorted_pixels(colour) if any(colour.distortion) else None

    def __call__(self, depth: Depth) -> Depth:
        depth = depth[self._window]
        inverse = np.float32(1 / self._unit_m) / np.maximum(depth, NEAREST_M / self._unit_m, dtype=np.float32)
        scale = 1 / (self._rays[2] + self._offset[2] * inverse)
        (left, extra_columns), (top, extra_rows) = (self._footprints(axis, inverse, scale) for axis in (0, 1))

        # One write a pixel, at its top-left corner, in a plane for each size of footprint. Erosion then
        # spreads the minimum over the footprint. Subtracting one wraps "unknown" round to "farthest".
        width, height = (side + 2 * MAX_FOOTPRINT + 2 for side in self._size_wh)
        planes = np.full((*self._kinds_wh, height, width), np.iinfo(np.uint16).max, np.uint16)
        places = ((extra_columns * self._kinds_wh[1] + extra_rows) * height + top) * width + left
        np.minimum.at(planes.reshape(-1), places.reshape(-1), (depth - np.uint16(1)).reshape(-1))
        for column, row in np.ndindex(*self._kinds_wh):
            across, down = self._least_wh[0] + column, self._least_wh[1] + row
            plane = planes[column, row]
            cv2.erode(plane, np.ones((down, across), np.uint8), plane, anchor=(across - 1, down - 1))
        margin = MAX_FOOTPRINT + 1
        aligned = planes.min(axis=(0, 1))[margin:-margin, margin:-margin] + np.uint16(1)
        if self._undistorted_xy is not None:
            aligned = cv2.remap(aligned, self._undistorted_xy, None, cv2.INTER_NEAREST)
        return cast(Depth, aligned)

    def _footprints(
        self, axis: int, inverse: NDArray[np.float32], scale: NDArray[np.float32]
    ) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return along one axis where each footprint starts, margin included, and its size over the least."""
        start = (self._rays[axis] + self._offset[axis] * inverse) * scale + np.float32(MAX_FOOTPRINT + 1.5)
        np.clip(start, 0, self._size_wh[axis] + 2 * MAX_FOOTPRINT, out=start)
        first = start.astype(np.int32)
        extra = (start + self._spans[axis]).astype(np.int32) - first - (self._least_wh[axis] - 1)
        return first, np.minimum(extra, self._kinds_wh[axis] - 1, out=extra)


_aligner = lru_cache(maxsize=8)(_Aligner)


def _undistorted_pixels(camera: Intrinsics) -> NDArray[np.float32]:
    """Return where each pixel would lie if the lens were perfect."""
    width, height = camera.size_wh
    pixels = np.mgrid[:height, :width][::-1].reshape(2, -1).T.astype(np.float32)
    ideal = cv2.undistortImagePoints(pixels[:, None], camera.matrix, np.array(camera.distortion))
    return cast(NDArray[np.float32], ideal.reshape(height, width, 2))
