"""DualConv (Zhong et al., 2022), as YOLOv8n-DSW puts it in the bottlenecks of C2f."""

from __future__ import annotations

import torch
from torch import Tensor, nn

GROUPS = 4  # The paper omits it; only 4 gives its parameter counts.


class DualConv(nn.Module):
    """A grouped 3x3 and a full 1x1 convolution of the same input, summed."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.grouped = nn.Conv2d(channels, channels, 3, padding=1, groups=GROUPS, bias=False)
        self.pointwise = nn.Conv2d(channels, channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.grouped(x) + self.pointwise(x)

    def as_one_convolution(self) -> nn.Conv2d:
        """Return the equal dense 3x3. It has more FLOPs, but accelerators run narrow groups poorly."""
        channels = self.pointwise.out_channels
        dense = nn.Conv2d(channels, channels, 3, padding=1, bias=False, device=self.pointwise.weight.device)
        with torch.no_grad():
            dense.weight.copy_(nn.functional.pad(self.pointwise.weight, (1, 1, 1, 1)))
            for start in range(0, channels, channels // GROUPS):
                group = slice(start, start + channels // GROUPS)
                dense.weight[group, group] += self.grouped.weight[group]
        return dense
