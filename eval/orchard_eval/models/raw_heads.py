"""A YOLO network cut off before its own decoding: what every export holds, and what torch runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from orchard_eval.models.network import fold_network
from orchard_eval.runtime.backends import Backend

if TYPE_CHECKING:
    from ultralytics.nn.tasks import SegmentationModel


class RawHeads(nn.Module):
    """Returns the tensors that `runtime.heads` reads, from a folded copy of the network."""

    def __init__(self, network: SegmentationModel) -> None:
        super().__init__()
        folded = fold_network(network).float()
        *layers, head = folded.model
        self.layers = nn.ModuleList(layers)
        self.sources: list[int | list[int]] = [layer.f for layer in layers]
        self.level_sources: list[int] = list(head.f)
        branches = head.one2one if head.end2end else head.one2many
        levels = zip(branches["box_head"], branches["cls_head"], branches["mask_head"], strict=True)
        self.branches = nn.ModuleList(branch for level in levels for branch in level)
        self.prototypes = head.proto
        self.prototypes_read_every_level = hasattr(head.proto, "feat_refine")  # As YOLO26's do.
        self.eval()

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        maps = {-1: image}
        for index, (layer, source) in enumerate(zip(self.layers, self.sources, strict=True)):
            maps[index] = maps[-1] = layer(
                maps[source] if isinstance(source, int) else [maps[i] for i in source]
            )
        levels = [maps[index] for index in self.level_sources]
        per_level = len(self.branches) // len(levels)
        heads = [branch(levels[index // per_level]) for index, branch in enumerate(self.branches)]
        return *heads, self.prototypes(levels if self.prototypes_read_every_level else levels[0])


class TorchBackend(Backend):
    name = "torch"
    precision = "float32"

    def __init__(self, network: SegmentationModel, device: torch.device) -> None:
        self.device = device
        self.network = RawHeads(network).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def run(self, tensor: np.ndarray) -> Sequence[np.ndarray]:
        with torch.inference_mode():
            image = torch.from_numpy(tensor).to(self.device).permute(0, 3, 1, 2) / 255
            return [output.cpu().numpy() for output in self.network(image)]
