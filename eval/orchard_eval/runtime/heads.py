"""Read boxes, scores and mask coefficients from a YOLO network's raw heads.

A network returns, for each level from fine to coarse, its box distances, class logits and mask coefficients,
and then the mask prototypes. Each is (1, channels, height, width). They are kept apart because INT8 gives a
tensor one scale, and next to boxes the scores would round to zero.
"""

import math
from typing import List, NamedTuple, Sequence

import cv2
import numpy as np

from .letterboxing import SizeWH

INPUT_NAME = "image"
BRANCHES = ("boxes", "scores", "coefficients")


class Candidates(NamedTuple):
    boxes_xyxy: np.ndarray  # On the canvas.
    scores: np.ndarray
    class_ids: np.ndarray
    coefficients: np.ndarray


def output_names(levels: int) -> List[str]:
    return [f"{branch}_{level}" for level in range(levels) for branch in BRANCHES] + ["prototypes"]


def decode(heads: Sequence[np.ndarray], canvas_wh: SizeWH, conf: float) -> Candidates:
    """Decode the anchors that score at least `conf`, and none of the thousands that do not."""
    threshold = -math.inf if conf <= 0 else math.inf if conf >= 1 else math.log(conf / (1 - conf))
    levels = []
    for first in range(0, len(heads), len(BRANCHES)):
        boxes, logits, coefficients = (head[0] for head in heads[first : first + len(BRANCHES)])
        rows, columns = np.divmod(np.flatnonzero(logits.max(axis=0) >= threshold), logits.shape[2])
        strides = np.full(len(rows), canvas_wh[0] / logits.shape[2])
        picked = [head[:, rows, columns] for head in (boxes, logits, coefficients)]
        levels.append([np.array([columns, rows]), strides, *picked])
    cells, strides, boxes, logits, coefficients = (np.concatenate(parts, axis=-1) for parts in zip(*levels))
    distances, centres = _distances(boxes), cells + 0.5
    corners = np.concatenate([centres - distances[:2], centres + distances[2:]]) * strides
    scores = 1 / (1 + np.exp(-logits.max(axis=0).astype(np.float64)))
    return Candidates(corners.T, scores, logits.argmax(axis=0), coefficients.T)


def _distances(boxes: np.ndarray) -> np.ndarray:
    """Return the distance to each of the four sides. Before YOLO26, each is a distribution over bins."""
    bins = len(boxes) // 4
    if bins == 1:
        return boxes
    logits = boxes.reshape(4, bins, boxes.shape[1])
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.matmul(np.arange(bins, dtype=np.float32), weights) / weights.sum(axis=1)


def suppress(candidates: Candidates, nms_iou: float) -> Candidates:
    """Keep the best of overlapping boxes, best first. Class is ignored, since a fruit has only one."""
    corners = candidates.boxes_xyxy
    boxes_xywh = np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], axis=1)
    kept = cv2.dnn.NMSBoxes(boxes_xywh.tolist(), candidates.scores.tolist(), 0.0, nms_iou)
    order = np.array(kept, np.intp).reshape(-1)
    return Candidates(*(field[order] for field in candidates))
