"""Ultralytics' matching of anchors to fruit, within bounded memory however crowded a batch is."""

from __future__ import annotations

from typing import Any

import orchard_eval.models.offline  # noqa: F401

import torch
from torch import Tensor
from ultralytics.utils.loss import v8DetectionLoss
from ultralytics.utils.tal import TaskAlignedAssigner

from orchard_eval.training.box_cells import MASK_STRIDE, cut_into_strips, strip_logits

CANDIDATES_PER_PICK = 3
PAIRS_AT_ONCE = 2**25  # Of fruit and anchors. Each takes some 25 bytes.


def assign_in_parts(
    assigner: TaskAlignedAssigner,
    scores: Tensor,
    boxes: Tensor,
    anchors: Tensor,
    *truth: Tensor,
    **extra: Tensor,
) -> tuple[Tensor, ...]:
    """Takes the place of the assigner's `forward`, which holds every pair of the whole batch."""
    step = max(1, PAIRS_AT_ONCE // max(1, truth[0].shape[1] * len(anchors)))
    parts = [
        TaskAlignedAssigner.forward(
            assigner,
            scores[part],
            boxes[part],
            anchors,
            *(tensor[part] for tensor in truth),
            **{name: tensor[part] for name, tensor in extra.items()},
        )
        for part in (slice(start, start + step) for start in range(0, len(scores), step))
    ]
    return tuple(map(torch.cat, zip(*parts, strict=True)))


def assign_by_masks(criterion: v8DetectionLoss, outputs: dict[str, Any], targets: dict[str, Tensor]) -> Any:
    """Takes the place of `SegmentLoss26.get_assigned_targets_and_loss`, which makes a whole mask a fruit."""
    prototypes = outputs["proto"][0] if isinstance(outputs["proto"], tuple) else outputs["proto"]
    return v8DetectionLoss.get_assigned_targets_and_loss(
        criterion,
        outputs,
        targets,
        coefficients=outputs["mask_coefficient"].detach().transpose(1, 2),
        prototypes=prototypes.detach(),
        owners=targets["masks"],
    )


def box_and_mask_overlaps(
    assigner: TaskAlignedAssigner,
    pairs: tuple[Tensor, Tensor, Tensor],
    true_boxes: Tensor,
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    coefficients: Tensor,
    prototypes: Tensor,
    owners: Tensor,
) -> Tensor:
    """YOLO26's `pair_overlaps`, with each mask made only where it can lie."""
    image, number, anchor = pairs
    box_iou = TaskAlignedAssigner.pair_overlaps(assigner, pairs, true_boxes, boxes)
    if not len(image):
        return box_iou

    # A table with a row for each fruit, listing its best pairs by score and box.
    slots = true_boxes.shape[1] + 1  # The first is for cells that no fruit owns.
    keys, row = (image * slots + number + 1).unique_consecutive(return_inverse=True)
    images, anchor_count = keys // slots, boxes.shape[1]
    merit = box_iou.new_zeros(len(keys), anchor_count)
    score = scores[image, anchor, labels[image, number, 0].long()]
    merit[row, anchor] = score.pow(assigner.alpha) * box_iou.pow(assigner.beta) + assigner.eps
    merits, best = merit.topk(min(CANDIDATES_PER_PICK * assigner.topk, anchor_count))
    best = best.where(merits > 0, best[:, :1])
    corners = boxes[images[:, None], best] / MASK_STRIDE

    enclosing = torch.stack([corners[..., :2].amin(1), corners[..., 2:].amax(1)], 1)
    strips = cut_into_strips(images, enclosing, prototypes.shape[2:])
    left, top, right, bottom = corners.ceil().permute(2, 0, 1).contiguous()[:, strips.fruit, None]
    x, y = strips.x[..., None].float(), strips.y[..., None].float()
    drawn = strip_logits(strips, prototypes, coefficients[images[:, None], best]).sign_()
    for room in (x + 1 - left, right - x, y + 1 - top, bottom - y):  # On a CPU, booleans are slower.
        drawn = drawn.minimum(room)

    owned = (owners + slots * torch.arange(len(owners), device=owners.device)[:, None, None]).flatten()
    truth = owned[strips.flat] == keys[strips.fruit, None]
    sums = torch.stack([truth & strips.inside, strips.inside], 1).float() @ drawn.relu_()
    shared, drawn_area = (
        sums.new_zeros(len(keys), 2, best.shape[1]).index_add_(0, strips.fruit, sums).unbind(1)
    )
    union = owned.bincount(minlength=slots * len(owners))[keys, None] + drawn_area - shared
    mask_iou = merit.zero_().scatter_(1, best, shared / union.clamp(min=1))
    return (box_iou + mask_iou[row, anchor]) / 2
