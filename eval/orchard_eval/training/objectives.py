"""A network with its loss: a batch goes in, and the loss of an average image comes out, with its parts."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace
from typing import Any

import orchard_eval.models.offline  # noqa: F401

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torchvision.ops import box_convert
from ultralytics.nn.tasks import SegmentationModel
from ultralytics.utils.loss import BboxLoss, E2ELoss, SegmentLoss26
from ultralytics.utils.tal import SegTaskAlignedAssigner

from orchard_eval.models.box_losses import make_box_loss
from orchard_eval.models.variants import MASK_RCNN, Variant
from orchard_eval.training.assignment import assign_by_masks, assign_in_parts, box_and_mask_overlaps
from orchard_eval.training.batches import Batch
from orchard_eval.training.box_cells import MASK_STRIDE
from orchard_eval.training.mask_loss import boxed_mask_loss
from orchard_eval.training.recipes import Recipe

GAINS = {"box": 7.5, "dfl": 1.5}  # Ultralytics' defaults, which both papers keep.

Losses = tuple[Tensor, dict[str, Tensor]]


def network_input(images: Tensor, dtype: torch.dtype) -> Tensor:
    """The result is channels-last in memory, which is what the fast convolutions want."""
    return images.permute(0, 3, 1, 2).to(dtype).div_(255)


class YoloOutputs(nn.Module):
    """The part of a step whose shapes never change, which a CUDA graph can therefore replay."""

    def __init__(self, network: SegmentationModel, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype

    def forward(self, images: Tensor) -> dict[str, Any]:
        mixed = self.dtype != torch.float32
        with torch.autocast(images.device.type, self.dtype, enabled=mixed, cache_enabled=False):
            outputs = self.network(network_input(images, self.dtype))
        outputs = outputs if self.network.training else outputs[1]
        for branch in outputs.values() if "one2many" in outputs else [outputs]:
            # The loss reads only these maps' sizes and type.
            branch["feats"] = [level[:1, :1].detach().float() for level in branch["feats"]]
            # Plain prototypes stay narrow: the mask loss widens just the cells that it reads.
            for key in ("boxes", "scores", "mask_coefficient", *(["proto"] * ("one2many" in outputs))):
                branch[key] = tree_map_only(Tensor, Tensor.float, branch[key])
        return outputs


class BoxTerm(BboxLoss):
    """Ultralytics' box terms, with the overlap term given by one of our box losses."""

    def __init__(self, bins: int, overlap_loss: nn.Module) -> None:
        super().__init__(bins)
        self.overlap_loss = overlap_loss

    def forward(self, *arguments: Tensor) -> tuple[Tensor, Tensor]:
        _, predicted, _, true, quality, total_quality, positive, image_hw, stride = arguments
        image, anchor = positive.nonzero(as_tuple=True)
        # Boxes arrive in units of each anchor's stride, and MPDIoU compares them with the image's size.
        in_pixels = (boxes[image, anchor] * stride[anchor] for boxes in (predicted, true))
        losses = self.overlap_loss(*in_pixels, image_hw)
        return (losses * quality[image, anchor].sum(-1)).sum() / total_quality, super().forward(*arguments)[1]


class YoloObjective(nn.Module):
    mask_stride = MASK_STRIDE

    def __init__(
        self, network: SegmentationModel, box_loss: str, recipe: Recipe, steps: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.outputs: nn.Module = YoloOutputs(network, dtype)
        network.args = SimpleNamespace(
            **GAINS, cls=recipe.class_gain, overlap_mask=True, epochs=recipe.epochs
        )
        self.criterion = network.init_criterion()
        paired = isinstance(self.criterion, E2ELoss)
        if recipe.assign_by_masks and not paired:
            self.criterion = SegmentLoss26(network)
        self.box_terms = nn.ModuleList()
        for branch in (self.criterion.one2many, self.criterion.one2one) if paired else (self.criterion,):
            branch.bbox_loss = BoxTerm(branch.reg_max, make_box_loss(box_loss, steps)).to(branch.device)
            branch.calculate_segmentation_loss = partial(
                boxed_mask_loss, margin=recipe.mask_margin, dice_gain=recipe.dice_gain
            )
            branch.assigner.forward = partial(assign_in_parts, branch.assigner)
            if isinstance(branch.assigner, SegTaskAlignedAssigner):
                branch.get_assigned_targets_and_loss = partial(assign_by_masks, branch)
                branch.assigner.pair_overlaps = partial(box_and_mask_overlaps, branch.assigner)
            self.box_terms.append(branch.bbox_loss)

    def forward(self, batch: Batch, epoch: int) -> Losses:
        if isinstance(self.criterion, E2ELoss):  # YOLO26 shifts weight between its two heads by the epoch.
            self.criterion.updates = epoch - 1
            self.criterion.update()
        terms, parts = self.criterion(self.outputs(batch.images), ultralytics_targets(batch, self.criterion))
        return terms.sum() / len(batch.images), {name: parts[key] for name, key in _PART_NAMES.items()}


_PART_NAMES = {"box_loss": "box_loss", "mask_loss": "seg_loss", "class_loss": "cls_loss"}


def ultralytics_targets(batch: Batch, criterion: object) -> dict[str, Tensor]:
    targets = {
        "batch_idx": batch.image_indices.float(),
        "cls": batch.class_ids.float(),
        "bboxes": box_convert(batch.boxes_xyxy, "xyxy", "cxcywh") / batch.images.shape[1],
        "masks": batch.owners,
    }
    if isinstance(criterion, E2ELoss):  # YOLO26 also learns a class for each cell.
        images = torch.arange(len(batch.images), device=batch.images.device)
        first_fruit = torch.searchsorted(batch.image_indices, images)[:, None, None]
        class_ids = nn.functional.pad(batch.class_ids, (1, 0))
        targets["sem_masks"] = class_ids[first_fruit + batch.owners] * (batch.owners > 0)
    return targets


class MaskRcnnObjective(nn.Module):
    mask_stride = 1

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch, epoch: int) -> Losses:
        targets = []
        for index, owners in enumerate(batch.owners):
            here = batch.image_indices == index
            numbers = torch.arange(1, int(here.sum()) + 1, device=owners.device)
            masks = (owners == numbers[:, None, None]).to(torch.uint8)
            targets.append(
                {"boxes": batch.boxes_xyxy[here], "labels": batch.class_ids[here] + 1, "masks": masks}
            )
        terms = self.network(list(network_input(batch.images, torch.float32)), targets)
        parts = {"box_loss": "loss_box_reg", "mask_loss": "loss_mask", "class_loss": "loss_classifier"}
        return torch.stack(list(terms.values())).sum(), {
            name: terms[key].detach() for name, key in parts.items()
        }


Objective = YoloObjective | MaskRcnnObjective


def make_objective(
    network: nn.Module, variant: Variant, recipe: Recipe, steps: int, dtype: torch.dtype
) -> Objective:
    if variant.base == MASK_RCNN:
        return MaskRcnnObjective(network)
    return YoloObjective(network, variant.box_loss, recipe, steps, dtype)
