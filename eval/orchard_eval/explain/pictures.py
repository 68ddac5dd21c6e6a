"""Heat maps drawn over photos."""

from __future__ import annotations

from typing import cast

import cv2
import numpy as np

from orchard_data.images import Image
from orchard_eval.explain.gradcam import Heat

COLD_OPACITY, HOT_OPACITY = 0.45, 0.75


def draw_heat(image: Image, heat: Heat) -> Image:
    """Tint an image from blue (no heat) to red. It may be a scaled copy of the one that was explained."""
    heat = np.asarray(cv2.resize(heat, image.shape[1::-1], interpolation=cv2.INTER_AREA), np.float32)
    colours = cv2.applyColorMap(cv2.convertScaleAbs(heat, alpha=255), cv2.COLORMAP_TURBO)
    opacity = COLD_OPACITY + (HOT_OPACITY - COLD_OPACITY) * heat
    return cast(Image, cv2.blendLinear(colours, image, opacity, 1 - opacity))
