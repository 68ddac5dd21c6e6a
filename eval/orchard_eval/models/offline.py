"""Import this before Ultralytics, which reads these switches once, at its own import."""

import os

import torch

os.environ.update(
    YOLO_OFFLINE="true",  # No host look-ups, and with them no analytics.
    YOLO_AUTOINSTALL="false",
    YOLO_VERBOSE="false",
    NO_ALBUMENTATIONS_UPDATE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)
# Left unset, Ultralytics sets it to 1 for every process that we start.
os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))
