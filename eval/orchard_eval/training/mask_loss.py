"""Ultralytics' mask loss for a whole batch at once, computed only inside each fruit's box."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from orchard_eval.training.box_cells import Strips, cut_into_strips, strip_logits


def boxed_mask_loss(
    positive: Tensor,
    owners: Tensor,
    fruit_of_anchor: Tensor,
    box_of_anchor: Tensor,
    _image_of_fruit: Tensor,
    prototypes: Tensor,
    coefficients: Tensor,
    image_hw: Tensor,
    margin: int = 0,
    dice_gain: float = 0,
) -> Tensor:
    """Takes the place, and the arguments, of `v8SegmentationLoss.calculate_segmentation_loss`."""
    images, channels, height, width = prototypes.shape
    device = prototypes.device

    # A table with a row for each fruit, listing the anchors that predict it.
    image, anchor = positive.nonzero(as_tuple=True)
    keys, order = (fruit_of_anchor[image, anchor] * images + image).sort(stable=True)
    image, anchor = image[order], anchor[order]
    keys, row, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
    first = counts.cumsum(0) - counts
    slots = torch.arange(int(counts.max()), device=device)
    table = coefficients.new_zeros(len(keys), len(slots), channels)
    table[row, torch.arange(len(row), device=device) - first[row]] = coefficients[image, anchor]

    fractions = (box_of_anchor[image[first], anchor[first]] / image_hw.flip(0).repeat(2)).view(-1, 2, 2)
    taken = slots < counts[:, None]
    weight = taken / (fractions.diff(dim=1).prod(2) * height * width)
    corners = fractions * torch.tensor([width, height], device=device)
    corners += torch.tensor([[-margin], [margin]], device=device)
    strips = cut_into_strips(keys % images, corners, prototypes.shape[2:])

    logits = strip_logits(strips, prototypes, table)
    truth = (owners.flatten()[strips.flat] == keys[strips.fruit, None] // images + 1).float()
    losses = binary_cross_entropy_with_logits(logits, truth[..., None].expand_as(logits), reduction="none")
    total = (losses * strips.inside[..., None] * weight[strips.fruit, None]).sum()
    if dice_gain:
        total = total + dice_gain * (_dice_losses(strips, logits, truth, len(keys)) * taken).sum()
    return total / len(row)


def _dice_losses(strips: Strips, logits: Tensor, truth: Tensor, fruit: int) -> Tensor:
    """For each fruit and anchor. Unlike cross-entropy, it minds a sliver that fills little of its box."""
    chances, truth = logits.sigmoid() * strips.inside[..., None], (truth * strips.inside)[..., None]
    sums = torch.stack([(chances * truth).sum(1), (chances + truth).sum(1)])
    shared, both = sums.new_zeros(2, fruit, logits.shape[2]).index_add(1, strips.fruit, sums)
    return 1 - (2 * shared + 1) / (both + 1)
