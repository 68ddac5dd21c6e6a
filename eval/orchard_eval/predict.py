"""Open any model, and turn what it finds into COCO results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from pycocotools import mask as rle
from threadpoolctl import threadpool_limits

from orchard_data.console import log, progress
from orchard_data.errors import InputError, require_extra
from orchard_data.images import Image
from orchard_data.outputs import write_atomic
from orchard_data.pipeline import Item, Result, map_ahead
from orchard_eval.inputs import Input
from orchard_eval.models.description import ModelDescription, read_description
from orchard_eval.models.lookup import resolve_model
from orchard_eval.models.variants import MASK_RCNN
from orchard_eval.runtime import Detection, Location, Segmenter, locate
from orchard_eval.runtime.bundle import NETWORK_FILES, SETTINGS_FILE, BundleError, load, read_settings
from orchard_eval.runtime.letterboxing import InputSize, SizeWH, round_to_stride
from orchard_eval.runtime.segmenter import DEFAULT_NMS_IOU

if TYPE_CHECKING:
    import torch

AP_CONF = 0.001
MAX_SIDE = 4096

Row = dict[str, Any]


@dataclass(frozen=True)
class Model:
    description: ModelDescription
    segmenter: Segmenter
    path: Path | None = None  # None for a network in memory.


@dataclass(frozen=True)
class Prediction:
    frame: Input
    image: Image
    detections: list[Detection]
    locations: list[Location | None] | None  # Beside the detections. None for a frame without depth.


def open_model(
    spec: str | Path,
    data: Path | None = None,
    *,
    imgsz: InputSize | None = None,
    device: str | None = None,
    throughput: bool = True,
) -> Model:
    """Open a variant's latest run, a run or export folder, or an Ultralytics `.pt`.

    With `throughput` an export takes several frames at once; without, every core works on one frame.
    """
    imgsz = checked_size(imgsz) if imgsz else None
    path = resolve_model(str(spec), data)
    if is_export(path):
        with bundle_faults():
            segmenter = _open_export(path, device, throughput)
        if imgsz and isinstance(segmenter.size, int):
            segmenter.size = imgsz
        elif imgsz and imgsz not in (segmenter.size, long_side(segmenter.size)):
            cause = f"was exported for {size_text(segmenter.size)} only"
            raise InputError(path, cause, "Leave out --imgsz, or export it again at that size.")
        return Model(read_description(path), segmenter, path)

    require_extra("train", "torch", "ultralytics")
    from orchard_data.devices import pick_device
    from orchard_eval.models.checkpoint import load_checkpoint

    checkpoint = load_checkpoint(path)
    network = checkpoint.network.to(pick_device(device))
    return replace(from_network(network, checkpoint.description, imgsz=imgsz), path=path)


def from_network(
    network: torch.nn.Module, description: ModelDescription, *, imgsz: InputSize | None = None
) -> Model:
    """Wrap a copy of the network, on the device where it is. The network itself is left as it was."""
    size = imgsz or description.imgsz
    if description.architecture.get("base") == MASK_RCNN:
        from orchard_eval.models.mask_rcnn import MaskRcnnSegmenter

        return Model(description, MaskRcnnSegmenter(network, description.class_names, size))

    from orchard_eval.models.raw_heads import TorchBackend

    backend = TorchBackend(network, next(network.parameters()).device)
    return Model(description, Segmenter(backend, description.class_names, size))


def is_export(path: Path) -> bool:
    return (path / SETTINGS_FILE).is_file()


def _open_export(folder: Path, device: str | None, throughput: bool) -> Segmenter:
    """Away from its board, an RKNN export runs in the simulator, and a float TensorRT one as its ONNX."""
    settings = read_settings(folder)
    if settings.format == "rknn" and not find_spec("rknnlite"):
        from orchard_eval.simulator import Simulator

        return Segmenter(Simulator(folder, settings), settings.class_names, settings.size)
    unbuilt = settings.format == "tensorrt" and not (folder / NETWORK_FILES["tensorrt"]).is_file()
    if unbuilt and settings.precision != "int8":
        log.info("%s has no engine yet, so its ONNX runs here, in float32", folder)
        return load(folder, device, throughput, run_as="onnx")
    return load(folder, device, throughput)


def checked_size(size: InputSize) -> InputSize:
    """Round each side up to a whole number of the network's coarsest cells."""
    if long_side(size) > MAX_SIDE:
        raise InputError("--imgsz", f"is over {MAX_SIDE}", "Cut larger images into tiles.")
    return (
        round_to_stride(size)
        if isinstance(size, int)
        else (round_to_stride(size[0]), round_to_stride(size[1]))
    )


def long_side(size: InputSize) -> int:
    return size if isinstance(size, int) else max(size)


def size_text(size: InputSize) -> str:
    return str(size) if isinstance(size, int) else "{}x{}".format(*size)


@contextmanager
def bundle_faults() -> Iterator[None]:
    """The runtime imports nothing of ours, so it has an error class of its own."""
    try:
        yield
    except BundleError as error:
        raise InputError(*error.args) from None


def predict_frame(
    model: Model, frame: Input, image: Image, conf: float, nms_iou: float, limit: int | None = None
) -> Prediction:
    """Find the fruit in a decoded frame, and where there is depth, their positions and sizes."""
    with bundle_faults():
        detections = model.segmenter(image, conf, nms_iou, limit)
    depth_mm = frame.read_depth_mm() if frame.read_depth_mm and detections else None
    if depth_mm is None or frame.intrinsics_fx_fy_cx_cy is None:
        return Prediction(frame, image, detections, None)
    locations = [locate(fruit, depth_mm, frame.intrinsics_fx_fy_cx_cy) for fruit in detections]
    return Prediction(frame, image, detections, locations)


def predict_frames(
    model: Model,
    frames: Iterable[Input],
    conf: float = AP_CONF,
    nms_iou: float = DEFAULT_NMS_IOU,
    limit: int | None = None,
) -> Iterator[Prediction]:
    """Yield a prediction for each frame, in order. Later frames are decoded while the network runs."""
    decoded = map_ahead(lambda frame: (frame, frame.read_colour()), frames, model.segmenter.backend.streams)
    return map_on(model, lambda job: predict_frame(model, *job, conf, nms_iou, limit), decoded)


def map_on(
    model: Model | None, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Run work that calls the model on as many threads as it takes. Torch is slower off its first thread."""
    streams = model.segmenter.backend.streams if model else 1
    return map_ahead(function, items, streams) if streams > 1 else map(function, items)


def predict_images(
    model: Model,
    paths: Sequence[Path],
    conf: float = AP_CONF,
    nms_iou: float = DEFAULT_NMS_IOU,
    limit: int | None = None,
) -> list[Row]:
    """Return COCO results, with the images numbered from 1 in the order given."""
    predictions = predict_frames(model, map(Input.of_file, paths), conf, nms_iou, limit)
    numbered = enumerate(progress(predictions, "Predicting", len(paths)), 1)
    with threadpool_limits(1, "blas"):  # Its idle threads would spin on the network's cores.
        return [row for number, found in numbered for row in rows_of(found, model, number)]


def write_results(model: Model, predictions: Iterable[Prediction], out: Path) -> tuple[int, int]:
    """Write COCO results, a line for each frame, and return how many frames and detections there were."""
    if out.exists() and not _holds_results(out):
        raise InputError(out, "exists and is not a result file", "Name a new .json file with --out.")
    lines, frames, detections = [], 0, 0
    for frames, prediction in enumerate(predictions, 1):
        if rows := rows_of(prediction, model, frames):
            lines.append(msgspec.json.encode(rows)[1:-1])
            detections += len(rows)
    write_atomic(out, b"[%b]\n" % b",\n".join(lines))
    return frames, detections


def _holds_results(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = b"".join(file.read(64).split())
    return start in (b"", b"[]") or start.startswith(b'[{"image_id":')


def rows_of(prediction: Prediction, model: Model, image_id: int) -> list[Row]:
    frame, (height, width) = prediction.frame, prediction.image.shape[:2]
    rows = to_rows(prediction.detections, (width, height), model.segmenter.class_names, image_id, frame.name)
    if frame.timestamp_s is not None:
        for row in rows:
            row["timestamp"] = frame.timestamp_s
    for row, location in zip(rows, prediction.locations or (), strict=False):
        row["position_m"] = [round(value, 4) for value in location.position_m] if location else None
        row["diameter_m"] = round(location.diameter_m, 4) if location else None
    return rows


def to_rows(
    detections: Sequence[Detection],
    size_wh: SizeWH,
    class_names: Sequence[str],
    image_id: int | str,
    file_name: str,
) -> list[Row]:
    rows = []
    for found, code in zip(detections, encode_masks(detections, size_wh), strict=True):
        left, top, right, bottom = found.box_xyxy
        rows.append(
            {
                "image_id": image_id,
                "file_name": file_name,
                "category_id": found.class_id + 1,
                "category_name": class_names[found.class_id],
                "score": found.score,
                "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
                "segmentation": code,
            }
        )
    return rows


def encode_masks(detections: Sequence[Detection], size_wh: SizeWH) -> list[dict[str, Any]]:
    """Return each mask as COCO's compressed run lengths of the whole image."""
    if not detections:
        return []
    width, height = size_wh
    runs = [{"size": [height, width], "counts": found.run_lengths(size_wh)} for found in detections]
    return [
        {"size": [height, width], "counts": code["counts"].decode()}
        for code in rle.frPyObjects(runs, height, width)
    ]
