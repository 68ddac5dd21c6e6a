from __future__ import annotations

from orchard_data.images import Image

JUDGED_SHORT_SIDE = 640


def measure_sharpness(grey: Image) -> float:
    import cv2

    g = grey.astype("float32")
    if min(g.shape) < 8:
        return 1.0
    return min(
        float((cv2.norm(h[1:], h[:-1]) ** 2 + 1) / (cv2.norm(h[4:], h[:-4]) ** 2 + 1)) * 8
        for h in (g, g.T.copy())
    )
