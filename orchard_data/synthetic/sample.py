"""The rendered sample: LabelMe files, a recording and the datasets.yaml that builds them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchard_data.console import progress
from orchard_data.formats.labelme import to_labelme
from orchard_data.images import encode_jpeg
from orchard_data.outputs import staged_folder
from orchard_data.records import Frame, Sample
from orchard_data.synthetic.corruptions import motion_blur
from orchard_data.synthetic.scene import render_scene

SIZE_WH = (320, 240)
VIEWS_PER_TREE = 4
# What befalls the last view of each tree in turn.
LAST_VIEW_FAULTS = ("", "-blurred", "", "-repeated", "")
CAPTURES = "captures"

CONFIG = f"""\
# A rendered orchard. Build it with: orchard-data build --config datasets.yaml
version: 1
datasets:
  sample:
    sources: [{CAPTURES}]
    classes: [obvious, occluded, risky]
    split:
      group_by: 'tree\\d+'  # The views of one tree stay in one split.
"""


@dataclass(frozen=True, slots=True)
class RenderedSample:
    config: Path
    images: tuple[Path, ...]  # The names of faulty frames end in -blurred or -repeated.


def render_sample(out: Path, *, count: int = 160, seed: int = 0) -> RenderedSample:
    """Render `count` labelled images. The same seed gives the same bytes, and a greater count adds to them."""
    names = []
    with staged_folder(out, "sample") as folder:
        (folder / CAPTURES).mkdir()
        for index in progress(range(count), "Rendering", count):
            name = _write_view(folder / CAPTURES, index, seed)
            names.append(name)
        (folder / "datasets.yaml").write_bytes(CONFIG.encode())
    return RenderedSample(out / "datasets.yaml", tuple(out / CAPTURES / name for name in names))


def _write_view(folder: Path, index: int, seed: int) -> str:
    tree, view = divmod(index, VIEWS_PER_TREE)
    fault = LAST_VIEW_FAULTS[tree % len(LAST_VIEW_FAULTS)] if view == VIEWS_PER_TREE - 1 else ""
    scene_number = index - 1 if fault == "-repeated" else index
    rng, back_lit = np.random.default_rng([seed, scene_number]), (scene_number + tree) % 2 == 1
    scene = render_scene(rng, SIZE_WH, back_lit)
    image = scene.image
    if fault == "-blurred":
        image = motion_blur(image, 1.0, rng).image
    elif fault == "-repeated":
        image = (image + rng.normal(0, 2, image.shape)).round().clip(0, 255).astype(np.uint8)

    path = folder / f"tree{tree + 1:03}_view{view + 1}{fault}.jpg"
    lighting = {"front-light": not back_lit, "back-light": back_lit}
    sample = Sample(Frame(path.name, path, SIZE_WH), scene.fruit, tags=lighting)
    path.write_bytes(encode_jpeg(image))
    path.with_suffix(".json").write_bytes(json.dumps(to_labelme(sample, path.name)).encode())
    return path.name
