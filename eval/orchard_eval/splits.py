"""The labelled images that a model is scored on."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from orchard_data.errors import InputError
from orchard_eval.scoring import Truth, read_truth
from orchard_eval.scoring.truth import TruthImage

if TYPE_CHECKING:
    from orchard_data.dataset import Dataset


@dataclass(frozen=True)
class Split:
    name: str
    truth: Truth
    paths: list[Path] | None  # Beside `truth.images`. None when there is only a COCO file.
    blurred: Split | None = None  # Frames of the same groups that the build dropped as blurred.

    @classmethod
    def of_dataset(cls, dataset: Dataset, name: str) -> Split:
        paths = dataset.images(name)
        if not paths:
            raise InputError(dataset.data_yaml, f"has no {name} images", "Choose another --split.")
        dropped = f"{name}-blurred"
        blurred = (
            cls.of_dataset(dataset, dropped) if name in ("val", "test") and dataset.images(dropped) else None
        )
        truth = read_truth(dataset.coco_path(name))
        if len(paths) != len(truth.images):
            raise InputError(
                truth.name, "does not list the data set's images", "Run orchard-data build again."
            )
        return cls(name, truth, paths, blurred)

    @classmethod
    def of_coco(cls, path: Path, source: Path | None = None) -> Split:
        """`source` is the folder that the truth's file names are relative to."""
        truth = read_truth(path)
        paths = [_locate(image, source, path) for image in truth.images] if source else None
        return cls(path.stem, truth, paths)


def _locate(image: TruthImage, source: Path, truth: Path) -> Path:
    relative = Path(image.file_name.replace("\\", "/"))
    inside = not relative.anchor and ".." not in relative.parts
    for path in (source / relative,) * inside + (source / relative.name,):
        if path.is_file():
            return path
    raise InputError(
        source, f"lacks {image.name}, listed in {truth}", "Give --source the folder of those images."
    )
