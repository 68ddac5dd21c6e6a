"""`orchard-eval train`, `models` and `study`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from orchard_data.errors import require_extra
from orchard_eval.cli.options import Data

Epochs = Annotated[int | None, Option(min=1, help="Default: the recipe's.")]
Batch = Annotated[int | None, Option(min=1, help="Default: the recipe's. It shrinks to fit memory and data.")]
TrainingSize = Annotated[int | None, Option("--imgsz", min=64, help="Long side in pixels. Default: 640.")]
RecipeName = Annotated[str | None, Option("--recipe", help="lgvm, dsw or quick. Default: the paper's.")]
Changes = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a recipe's setting.")]
Weights = Annotated[str | None, Option(help="Start from a .pt, a run, or yolov8n-seg.pt (downloaded).")]
Devices = Annotated[str | None, Option("--device", help="cpu, 0, or 0,1 for several. Default: a GPU if any.")]


def train(
    model: Annotated[str, Option(help="A variant, such as lgvm, dsw or yolov8n+gsconv+wiou.")],
    data: Data = None,
    epochs: Epochs = None,
    imgsz: TrainingSize = None,
    batch: Batch = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1)] = 0,
    device: Devices = None,
    out: Annotated[Path | None, Option(help="Default: a new folder under runs/.")] = None,
    weights: Weights = None,
    recipe: RecipeName = None,
    changes: Changes = None,
) -> None:
    """Train a model. The same command resumes it after a kill."""
    settings = _settings(changes, epochs=epochs, imgsz=imgsz, batch=batch)
    require_extra("train", "torch", "ultralytics")
    from orchard_eval.training import run

    print(
        run.train(
            model, data, out=out, recipe=recipe, settings=settings, weights=weights, seed=seed, device=device
        )
    )


def _settings(changes: list[str] | None, **options: int | None) -> dict[str, object]:
    settings: dict[str, object] = dict(options)
    for change in changes or ():
        key, equals, value = change.partition("=")
        if not equals:
            raise BadParameter(f"'{change}' is not KEY=VALUE", param_hint="--set")
        settings[key.strip().replace("-", "_")] = value.strip()
    return settings


COMMANDS = [train]
