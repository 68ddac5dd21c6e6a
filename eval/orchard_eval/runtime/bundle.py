"""An export's folder, and the file in it that says how to run it."""

import importlib
import json
import os
from pathlib import Path
from typing import NamedTuple, Optional, Tuple, Union

from .letterboxing import InputSize
from .segmenter import Segmenter

SETTINGS_FILE = "export.json"
CALIBRATION_FOLDER = "calibration"
FORMAT_VERSION = 1
NETWORK_FILES = {
    "onnx": "model.onnx",
    "openvino": "model.xml",
    "rknn": "model.rknn",
    "tensorrt": "model.engine",
}


class BundleError(Exception):
    """An export that cannot be run here. The arguments are the file at fault, the cause and the remedy."""

    def __str__(self) -> str:
        return "{}: {}. {}".format(*self.args)


class Settings(NamedTuple):
    format: str
    precision: str  # What was asked for; the back end knows what this machine gives.
    class_names: Tuple[str, ...]
    size: InputSize
    levels: int

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **self._asdict()}, indent=2)


def read_settings(folder: Path) -> Settings:
    path = folder / SETTINGS_FILE
    try:
        saved = json.loads(path.read_bytes())
        if saved["format_version"] > FORMAT_VERSION:
            raise BundleError(path, "is from a later release", "Use the runtime that came with it.")
        size = saved["size"] if isinstance(saved["size"], int) else tuple(saved["size"])
        settings = Settings(
            saved["format"], saved["precision"], tuple(saved["class_names"]), size, saved["levels"]
        )
        if settings.format not in NETWORK_FILES:
            raise ValueError(settings.format)
    except (OSError, ValueError, LookupError, TypeError):
        raise BundleError(path, "is missing or damaged", "Copy the export's folder again.") from None
    return settings


def load(
    folder: Union[str, "os.PathLike[str]"],
    device: Optional[str] = None,
    throughput: bool = False,
    run_as: Optional[str] = None,
) -> Segmenter:
    """Open an export. With `throughput`, up to `backend.streams` threads may share it, a frame each.

    `run_as="onnx"` runs the ONNX file that a board's export was made from.
    """
    folder = Path(folder)
    settings = read_settings(folder)
    backend_name = run_as or settings.format
    path = folder / NETWORK_FILES[backend_name]
    if not path.is_file():
        raise BundleError(path, "is missing", "Follow README.md in that folder, or copy the folder again.")
    try:
        module = importlib.import_module(f".backends.{backend_name}", __package__)
    except ModuleNotFoundError as error:
        cause = f"needs {error.name}, which is not installed"
        raise BundleError(folder, cause, "Follow README.md in that folder.") from None
    try:
        backend = module.open_backend(path, settings, device, throughput)
    except BundleError:
        raise
    except Exception as error:  # The vendors' errors share no narrower class.
        reason = str(error).strip().rpartition("\n")[2]
        raise BundleError(path, f"cannot be loaded ({reason})", "Copy the export's folder again.") from error
    return Segmenter(backend, settings.class_names, settings.size)
