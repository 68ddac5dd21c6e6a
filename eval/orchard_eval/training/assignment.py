"""YOLO26's measure of how well an anchor fits a fruit, with each mask made only where it can lie."""

from __future__ import annotations

import orchard_eval.models.offline  # noqa: F401

import torch
from torch import Tensor
from ultralytics.utils.tal import TaskAlignedAssigner

from orchard_eval.training.box_cells import cut_into_strips, strip_logits

CANDIDATES_PER_PICK = 3


def box_and_mask_overlaps(
    assigner: TaskAlignedAssigner,
    pairs: tuple[Tensor, Tensor, Tensor],
    true_boxes: Tensor,
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    pd_coef: Tensor,
    mask_scale: Tensor,
    proto: Tensor,
    gt_masks: Tensor,
) -> Tensor:
    """Takes the place, and the arguments, of `SegTaskAlignedAssigner.pair_overlaps`."""
    image, number, anchor = pairs
    box_iou = TaskAlignedAssigner.pair_overlaps(assigner, pairs, true_boxes, boxes)
    if not len(image):
        return box_iou

    # A table with a row for each fruit, listing its best pairs by score and box.
    keys, row = (image * gt_masks.shape[1] + number).unique_consecutive(return_inverse=True)
    images, anchor_count = keys // gt_masks.shape[1], boxes.shape[1]
    merit = box_iou.new_zeros(len(keys), anchor_count)
    score = scores[image, anchor, labels[image, number, 0].long()]
    merit[row, anchor] = score.pow(assigner.alpha) * box_iou.pow(assigner.beta) + assigner.eps
    merits, best = merit.topk(min(CANDIDATES_PER_PICK * assigner.topk, anchor_count))
    best = best.where(merits > 0, best[:, :1])
    corners = boxes[images[:, None], best] * mask_scale[images, None]

    enclosing = torch.stack([corners[..., :2].amin(1), corners[..., 2:].amax(1)], 1)
    strips = cut_into_strips(images, enclosing, proto.shape[2:])
    left, top, right, bottom = corners.ceil().permute(2, 0, 1).contiguous()[:, strips.fruit, None]
    x, y = strips.x[..., None].float(), strips.y[..., None].float()
    drawn = strip_logits(strips, proto, pd_coef[images[:, None], best]).sign_()
    for room in (x + 1 - left, right - x, y + 1 - top, bottom - y):  # On a CPU, booleans are slower.
        drawn = drawn.minimum(room)

    true_masks = gt_masks.flatten(0, 1)[keys]
    truth = true_masks[strips.fruit[:, None], strips.y, strips.x]
    sums = torch.stack([truth & strips.inside, strips.inside], 1).float() @ drawn.relu_()
    shared, drawn_area = (
        sums.new_zeros(len(keys), 2, best.shape[1]).index_add_(0, strips.fruit, sums).unbind(1)
    )
    union = true_masks.count_nonzero((1, 2))[:, None] + drawn_area - shared
    mask_iou = merit.zero_().scatter_(1, best, shared / union.clamp(min=1))
    return (box_iou + mask_iou[row, anchor]) / 2
