"""Open any model, and turn what it finds into COCO results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pycocotools import mask as rle

from orchard_data.console import progress
from orchard_data.errors import InputError
from orchard_data.images import read_image
from orchard_eval.models.description import ModelDescription, read_description
from orchard_eval.pipeline import map_ahead
from orchard_eval.runtime import Detection, Segmenter
from orchard_eval.runtime.bundle import SETTINGS_FILE, BundleError, load
from orchard_eval.runtime.letterboxing import InputSize, SizeWH
from orchard_eval.runtime.segmenter import DEFAULT_NMS_IOU

if TYPE_CHECKING:
    import torch

AP_CONF = 0.001

Row = dict[str, Any]


@dataclass(frozen=True)
class Model:
    description: ModelDescription
    segmenter: Segmenter
    path: Path | None = None  # None for a network in memory.


def open_model(
    spec: str | Path,
    data: Path | None = None,
    *,
    imgsz: InputSize | None = None,
    device: str | None = None,
    throughput: bool = True,
) -> Model:
    """Open a variant's latest run, a run or export folder, or an Ultralytics `.pt`."""
    from orchard_eval.models.lookup import resolve_model

    path = resolve_model(str(spec), data)
    if (path / SETTINGS_FILE).is_file():
        with bundle_faults():
            segmenter = load(path, device, throughput)
        if imgsz is not None:
            segmenter.size = imgsz
        return Model(read_description(path), segmenter, path)

    from orchard_eval.models.checkpoint import load_checkpoint
    from orchard_eval.models.devices import pick_device

    checkpoint = load_checkpoint(path)
    network = checkpoint.network.to(pick_device(device))
    return Model(
        checkpoint.description, from_network(network, checkpoint.description, imgsz=imgsz).segmenter, path
    )


def from_network(
    network: torch.nn.Module, description: ModelDescription, *, imgsz: InputSize | None = None
) -> Model:
    """Wrap a copy of the network, on the device where it is. The network itself is left as it was."""
    from orchard_eval.models.raw_heads import TorchBackend

    backend = TorchBackend(network, next(network.parameters()).device)
    return Model(description, Segmenter(backend, description.class_names, imgsz or description.imgsz))


@contextmanager
def bundle_faults() -> Iterator[None]:
    """The runtime imports nothing of ours, so it has an error class of its own."""
    try:
        yield
    except BundleError as error:
        raise InputError(*error.args) from None


def predict_images(
    model: Model,
    paths: Sequence[Path],
    conf: float = AP_CONF,
    nms_iou: float = DEFAULT_NMS_IOU,
    limit: int | None = None,
) -> list[Row]:
    """Return COCO results, with the images numbered from 1 in the order given."""

    def predict(numbered: tuple[int, Path]) -> list[Row]:
        image_id, path = numbered
        image = read_image(path)
        found = model.segmenter(image, conf, nms_iou, limit)
        return to_rows(found, image.shape[1::-1], model.segmenter.class_names, image_id, path.name)

    results = map_ahead(predict, enumerate(paths, 1), model.segmenter.backend.streams)
    return [row for rows in progress(results, "Predicting", len(paths)) for row in rows]


def to_rows(
    detections: Sequence[Detection],
    size_wh: SizeWH,
    class_names: Sequence[str],
    image_id: int,
    file_name: str,
) -> list[Row]:
    if not detections:
        return []
    width, height = size_wh
    runs = [{"size": [height, width], "counts": found.run_lengths(size_wh)} for found in detections]
    rows = []
    for found, code in zip(detections, rle.frPyObjects(runs, height, width), strict=True):
        left, top, right, bottom = found.box_xyxy
        rows.append(
            {
                "image_id": image_id,
                "file_name": file_name,
                "category_id": found.class_id + 1,
                "category_name": class_names[found.class_id],
                "score": found.score,
                "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
                "segmentation": {"size": [height, width], "counts": code["counts"].decode()},
            }
        )
    return rows
