"""Ultralytics' mask loss for a whole batch at once, computed only inside each fruit's box."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

STRIP = 64  # Each box's cells are cut into strips of this length, so that one product serves all sizes.


def boxed_mask_loss(
    positive: Tensor,
    owners: Tensor,
    fruit_of_anchor: Tensor,
    box_of_anchor: Tensor,
    _image_of_fruit: Tensor,
    prototypes: Tensor,
    coefficients: Tensor,
    image_hw: Tensor,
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
    grid_wh = torch.tensor([width, height], device=device)
    start, stop = (fractions * grid_wh).ceil().long().clamp(min=0).minimum(grid_wh).unbind(1)
    box_width, cell_count = (stop - start)[:, 0].clamp(min=1), (stop - start).prod(1)
    weight = (slots < counts[:, None]) / (fractions.diff(dim=1).prod(2) * height * width)

    strip_counts = (cell_count + STRIP - 1) // STRIP
    fruit = torch.repeat_interleave(strip_counts)
    strip = torch.arange(len(fruit), device=device) - (strip_counts.cumsum(0) - strip_counts)[fruit]
    cell = strip[:, None] * STRIP + torch.arange(STRIP, device=device)
    inside = cell < cell_count[fruit, None]
    cell = cell * inside
    x = start[fruit, :1] + cell % box_width[fruit, None]
    y = start[fruit, 1:] + cell // box_width[fruit, None]
    flat = ((keys[fruit, None] % images) * height + y) * width + x

    features = prototypes.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, flat.flatten())
    logits = features.view(-1, STRIP, channels).float() @ table.index_select(0, fruit).transpose(1, 2)
    truth = (owners.flatten()[flat] == keys[fruit, None] // images + 1).float()
    losses = binary_cross_entropy_with_logits(logits, truth[..., None].expand_as(logits), reduction="none")
    return (losses * inside[..., None] * weight[fruit, None]).sum() / len(row)
