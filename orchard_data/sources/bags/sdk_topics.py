"""The topics that the RealSense SDK records: typed messages in a .bag, `key=value;` text in a .db3."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from orchard_data.sources.alignment import Intrinsics, Pose, to_pose
from orchard_data.sources.bags.camera_track import CameraTrack, Shot
from orchard_data.sources.bags.messages import Message, intrinsics_of, pose_of, stamp_s

_TOPIC = re.compile(
    r"/device_0/(?:"
    r"(?P<device>info)"
    r"|sensor_\d+/(?P<unit>option/Depth[ _]Units/value)"
    r"|sensor_\d+/(?P<sensor>Color|Depth)_\d+/(?:(?P<image>image/data(/compressed(Depth)?)?)"
    r"|(?P<metadata>image/metadata)|(?P<rate>info)|(?P<lens>(info/)?camera_info)|(?P<pose>tf/\w+)))"
)


class SdkTopics:
    """Turns messages into the track of the file's one camera."""

    def __init__(self, path: Path) -> None:
        self._track = CameraTrack(path, "")
        self.tracks = [self._track]
        self._from_reference: dict[str, Pose] = {}
        self._latest: dict[str, Shot] = {}

    @staticmethod
    def wants(topic: str) -> bool:
        return bool(_TOPIC.fullmatch(topic))

    def take(self, message: Message) -> None:
        topic = _TOPIC.fullmatch(message.topic)
        assert topic
        track, sensor = self._track, topic["sensor"]
        match topic.lastgroup, sensor:
            case "image", _:
                self._take_image(message, sensor)
            case "metadata", _:
                self._take_metadata(message, sensor)
            case "device", _:
                track.name = _fields(message).get("Serial Number", track.name)
            case "unit", _:
                track.depth_unit_m = float(message.decode().data)
            case "rate", "Depth":  # A .bag has the SDK's own type, whose first field is the rate.
                fps = (
                    int.from_bytes(message.content[:4], "little") if message.ros1 else _fields(message)["fps"]
                )
                track.depth_fps = float(fps)
            case "lens", "Depth":
                track.depth_intrinsics = _intrinsics(message)
            case "lens", "Color":
                track.colour_intrinsics = _intrinsics(message)
            case "pose", _:
                poses = self._from_reference
                poses[sensor] = _pose(message)
                if len(poses) == 2:
                    track.depth_to_colour = poses["Color"] @ np.linalg.inv(poses["Depth"])

    def _take_image(self, message: Message, sensor: str) -> None:
        self._latest.pop(sensor, None)
        image, rest = message.decode_with_rest()
        shot = self._latest[sensor] = Shot(image, stamp_s(image), message.arrival_s)
        (self._track.colours if sensor == "Color" else self._track.depths).append(shot)
        if sensor == "Depth" and len(rest) == 4:
            self._track.depth_unit_m = float(np.frombuffer(rest, "<f4")[0]) or self._track.depth_unit_m

    def _take_metadata(self, message: Message, sensor: str) -> None:
        shot = self._latest.get(sensor)
        if shot is None or shot.arrival_s != message.arrival_s:
            return
        fields = _fields(message)
        if "timestamp" in fields:  # In a .db3 the image's own stamp is only its time of arrival.
            shot.stamp_s = float(fields["timestamp"]) / 1000
        shot.wall_time_s = float(fields.get("system_time", 0)) / 1000 or shot.wall_time_s
        self._track.depth_unit_m = float(fields.get("depth_units", 0)) or self._track.depth_unit_m


def _fields(message: Message) -> dict[str, str]:
    decoded = message.decode()
    if message.ros1:
        return {decoded.key: decoded.value}
    return dict(pair.split("=", 1) for pair in decoded.data.split(";") if "=" in pair)


def _intrinsics(message: Message) -> Intrinsics:
    if message.ros1:
        return intrinsics_of(message)
    fields = _fields(message)
    fx, fy, cx, cy = (float(fields[name]) for name in ("fx", "fy", "ppx", "ppy"))
    return Intrinsics(
        (int(fields["width"]), int(fields["height"])), fx, fy, cx, cy, _numbers(fields["coeffs"])
    )


def _pose(message: Message) -> Pose:
    if message.ros1:
        return pose_of(message.decode())
    fields = _fields(message)
    rotation = np.reshape(_numbers(fields["rotation"]), (3, 3), order="F")
    return to_pose(rotation, np.array(_numbers(fields["translation"])))


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))
