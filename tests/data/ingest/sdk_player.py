"""Plays a recording through the SDK and pickles the frames: sdk_player.py oracle|live RECORDING COUNT OUT

It is a process of its own that never tears the player down, because the SDK sometimes aborts when it does.
"""

import os
import pickle
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pyrealsense2 as rs


def oracle(config):
    pipeline = rs.pipeline()
    pipeline.start(config).get_device().as_playback().set_real_time(False)
    while True:
        frames = rs.align(rs.stream.color).process(pipeline.wait_for_frames(120_000))
        depth = frames.get_depth_frame()
        yield np.array(frames.get_color_frame().get_data()), np.array(depth.get_data()), depth.timestamp


def live(config):
    from orchard_data.sources.streams import open_stream

    rs.config = lambda: config
    for frame in open_stream("realsense"):
        yield frame.colour, frame.depth_mm, frame.camera, frame.intrinsics


if __name__ == "__main__":
    mode, recording, count, out = sys.argv[1:]
    played = rs.config()
    played.enable_device_from_file(recording)
    stream = {"oracle": oracle, "live": live}[mode](played)
    Path(out).write_bytes(pickle.dumps(list(islice(stream, int(count)))))
    os._exit(0)
