"""Depth as the colour camera sees it, computed as the RealSense SDK's `align` defines it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

Depth = NDArray[np.uint16]  # 0 is unknown.
Pose = NDArray[np.float64]  # 4 x 4, in metres: takes points of one camera to another's frame.

IDENTITY = tuple(np.eye(4).flat)
NEAREST_M = 0.07  # No RealSense camera measures anything nearer.
MAX_COLOUR_PIXELS = 16_000_000
MAX_FOOTPRINT = 16  # Colour pixels across one depth pixel; 1080p beside 256 x 144 needs 8.

_MARGIN = MAX_FOOTPRINT + 1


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
        one_camera = self.depth == self.colour and self.depth_to_colour == IDENTITY
        return to_millimetres(depth if one_camera else _aligner(self)(depth), self.depth_unit_m)


class _Aligner:
    """Each depth pixel covers the colour pixels between its projected corners, and the nearest wins.

    A pixel is written once, at its top-left corner, in a plane for its size of footprint; erosion then
    spreads the minimum over the footprint. The planes have a margin, to catch what falls outside.
    """

    def __init__(self, calibration: Calibration) -> None:
        colour, pose = calibration.colour, np.reshape(calibration.depth_to_colour, (4, 4))
        if not (np.abs(pose[:3, 3]) < [1, 1, NEAREST_M / 2]).all():
            raise ValueError("its two cameras are too far apart")
        plane_wh = np.array(colour.size_wh)[:, None, None] + 2 * _MARGIN
        to_plane = colour.matrix + np.outer([1, 1, 0], [0, 0, _MARGIN + 0.5])  # The half is for rounding.
        offset = (to_plane @ pose[:3, 3])[:, None, None]
        with np.errstate(all="ignore"):
            rays = _corner_rays(calibration.depth, to_plane @ pose[:3, :3])
            far, near = (points[:2] / points[2] for points in (rays, rays + offset / NEAREST_M))
            spans = far[:, 1:, 1:] - far[:, :-1, :-1]

        # The depth camera is the wider one: what can never land in the colour image is left out.
        in_view = ((np.maximum(near, far) > 0) & (np.minimum(near, far) < plane_wh)).all(axis=0)
        left, top, columns, rows = cv2.boundingRect(in_view[:-1, :-1].astype(np.uint8))
        self._window = np.s_[top : top + rows, left : left + columns]
        spans = spans[:, *self._window]
        if not (rows and spans.min() > 0 and spans.max() < MAX_FOOTPRINT):
            raise ValueError("its two cameras do not look at the same scene")
        least, most = (extreme(spans, axis=(1, 2), keepdims=True).astype(int) for extreme in (np.min, np.max))
        self._least_wh = (least.ravel() + 1).tolist()
        self._planes_shape = (*(most - least + 2).ravel().tolist(), *plane_wh.ravel()[::-1].tolist())
        self._spare_spans = (spans - least).astype(np.float32) * np.float32(1 - 1e-5)  # Never rounds up.
        self._rays = rays[:, *self._window].astype(np.float32)
        self._offset = (offset / calibration.depth_unit_m).astype(np.float32)
        self._nearest = np.float32(NEAREST_M / calibration.depth_unit_m)
        self._last_xy = (plane_wh - 1).astype(np.float32)
        self._undistorted_xy = _undistorted_pixels(colour) + _MARGIN if any(colour.distortion) else None

    def __call__(self, depth: Depth) -> Depth:
        depth = depth[self._window]
        planes = np.full(self._planes_shape, np.iinfo(np.uint16).max, np.uint16)
        # Subtracting one wraps "unknown" round to "farthest", and adding it back restores it.
        np.minimum.at(planes.ravel(), self._places(depth).ravel(), (depth - np.uint16(1)).ravel())
        plane = _merge_sizes(_merge_sizes(planes, step=1), step=planes.shape[-1])
        across, down = self._least_wh
        spread = cv2.erode(plane, np.ones((down, across), np.uint8), anchor=(across - 1, down - 1))
        spread += np.uint16(1)
        if self._undistorted_xy is None:
            return cast(Depth, spread[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN].copy())
        return cast(Depth, cv2.remap(spread, self._undistorted_xy, None, cv2.INTER_NEAREST))  # type: ignore[call-overload]

    def _places(self, depth: Depth) -> NDArray[np.int32]:
        """Return each pixel's flat index in the planes. The steps work in place: this is the hot loop."""
        points = self._offset / np.maximum(depth, self._nearest)
        points += self._rays
        xy = np.divide(points[:2], points[2], out=points[:2])
        np.clip(xy, np.float32(0), self._last_xy, out=xy)
        corners = np.floor(xy)
        xy -= corners
        xy += self._spare_spans
        (left, top), (places, extra_rows) = corners.astype(np.int32), xy.astype(np.int32)
        for size, index in zip(self._planes_shape[1:], (extra_rows, top, left), strict=True):
            places *= size
            places += index
        return cast(NDArray[np.int32], places)


def _merge_sizes(planes: Depth, step: int) -> Depth:
    """Fold the first axis, along which footprints grow by a pixel that lies `step` further in memory."""
    for larger, smaller in pairwise(planes.reshape(len(planes), -1)[::-1]):
        np.minimum(smaller, larger, out=smaller)
        np.minimum(smaller[step:], larger[:-step], out=smaller[step:])
    return cast(Depth, planes[0])


def _corner_rays(camera: Intrinsics, turn: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `turn` times the ray through each corner of each pixel: 3 x (height + 1) x (width + 1)."""
    x, y = (np.arange(side + 1) - 0.5 for side in camera.size_wh)
    along_x, along_y, origin = (turn @ np.linalg.inv(camera.matrix)).T[..., None, None]
    return cast(NDArray[np.float64], along_x * x + (along_y * y[:, None] + origin))


_aligner = lru_cache(maxsize=8)(_Aligner)


def _undistorted_pixels(camera: Intrinsics) -> NDArray[np.float32]:
    """Return where each pixel would lie if the lens were perfect."""
    width, height = camera.size_wh
    pixels = np.mgrid[:height, :width][::-1].reshape(2, -1).T.astype(np.float32)
    ideal = cv2.undistortImagePoints(pixels[:, None], camera.matrix, np.array(camera.distortion))
    return cast(NDArray[np.float32], ideal.reshape(height, width, 2))
