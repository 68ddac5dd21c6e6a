"""One way to read recordings, videos, Viewer snapshots and live cameras."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from orchard_data.errors import InputError

if TYPE_CHECKING:
    from orchard_data.sources.stream_frame import StreamFrame

ROS2_SUFFIXES = (".db3", ".mcap", ".db3.zstd", ".mcap.zstd")
RECORDING_SUFFIXES = (".bag", ".bag.active", *ROS2_SUFFIXES, ".mp4", ".mov", ".avi", ".mkv")
SNAPSHOT_ENDING = "_Color.png"

_LIVE = re.compile(r"(?P<webcam>[0-9]{1,3})|realsense(:(?P<serial>\w+))?")
_VIDEO_MAGIC = re.compile(rb"....(ftyp|moov|mdat|wide)|RIFF....AVI |\x1a\x45\xdf\xa3", re.DOTALL)
_REFUSED = {
    b"version https://git-lfs": ("is a Git LFS pointer, not the recording", "Fetch it with `git lfs pull`."),
    b"\x28\xb5\x2f\xfd": ("is compressed as a whole", "Unpack it with `zstd -d`."),
}


def is_live(source: str | Path) -> bool:
    """A webcam's number, `realsense` or `realsense:SERIAL`. A Path is never a camera."""
    return isinstance(source, str) and bool(_LIVE.fullmatch(source))


def is_recording(path: Path) -> bool:
    """Judge by name: a bag, a video, or the folder that `ros2 bag record` makes."""
    if path.name.casefold().endswith(RECORDING_SUFFIXES) and not path.is_dir():
        return not path.name.startswith(".")
    return (path / "metadata.yaml").is_file() and bool(recording_files(path))


def find_recordings(folder: Path, snapshots: bool = False) -> list[Path]:
    """Return the recordings under `folder`, and if asked the RealSense Viewer's snapshots."""
    if is_recording(folder):
        return [folder]
    found = []
    for path in sorted(folder.iterdir(), key=Path.as_posix):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            found += find_recordings(path, snapshots) if is_recording(path) or not path.is_symlink() else []
        elif is_recording(path) or (snapshots and path.name.endswith(SNAPSHOT_ENDING)):
            found.append(path)
    return found


def recording_files(recording: Path) -> list[Path]:
    """Return the file itself, or the parts of a ROS 2 folder in the order they were recorded."""
    if not recording.is_dir():
        return [recording]
    parts = (path for path in recording.glob("[!.]*") if path.name.endswith(ROS2_SUFFIXES))
    return sorted(parts, key=lambda path: (len(path.name), path.name))  # row_9 before row_10.


def open_stream(source: str | Path) -> Iterator[StreamFrame]:
    """Return the frames of a file or live camera, in order. A file's format is taken from its bytes."""
    if isinstance(source, str) and (live := _LIVE.fullmatch(source)):
        from orchard_data.sources.cameras import read_realsense, read_webcam

        return read_webcam(int(source)) if live["webcam"] else read_realsense(live["serial"])

    path = Path(source)
    files = recording_files(path)
    if not files or not files[0].is_file():
        raise InputError(path, "is not a recording" if path.exists() else "does not exist", "Check the path.")
    with files[0].open("rb") as file:
        start = file.read(64)
    for magic, (cause, remedy) in _REFUSED.items():
        if start.startswith(magic):
            raise InputError(files[0], cause, remedy)
    if path.name.endswith("_Depth.png"):
        raise InputError(path, "is a coloured picture of depth", f"Give the snapshot's {SNAPSHOT_ENDING}.")
    if path.name.endswith(SNAPSHOT_ENDING):
        from orchard_data.sources.snapshots import read_snapshot

        return iter([read_snapshot(path)])
    if _VIDEO_MAGIC.match(start):
        from orchard_data.sources.video import read_video

        return read_video(path)
    from orchard_data.sources.bags import read_bag

    return read_bag(path, files)
