"""What `--device` means to torch."""

from __future__ import annotations

import torch

from orchard_data.errors import InputError


def pick_device(name: str | None) -> torch.device:
    """Take `cpu`, `mps`, a GPU's number or `cuda:N`. With no name, take the first GPU if there is one."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name is None:
        return torch.device(gpus[0] if gpus else "cpu")
    present = ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]
    wanted = f"cuda:{name}" if name.isdigit() else "cuda:0" if name.lower() == "cuda" else name.lower()
    if wanted not in present:
        raise InputError(f"--device {name}", "is not on this machine", f"Choose from: {', '.join(present)}.")
    return torch.device(wanted)
