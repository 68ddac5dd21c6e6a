"""Several models' heat maps on the same subjects, and where their heat falls in each scenario."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from orchard_data.console import progress
from orchard_data.errors import InputError
from orchard_data.images import Image, read_image
from orchard_data.outputs import staged_folder
from orchard_data.viewing.overlays import thumbnail
from orchard_eval.explain.focus import HeatTally
from orchard_eval.explain.gradcam import GradCam, Heat, Layer
from orchard_eval.explain.pictures import Panel, draw_heat, side_by_side
from orchard_eval.explain.subjects import Subject, fullest_images, largest_missed
from orchard_eval.predict import Model, to_rows
from orchard_eval.report.tables import Column, Table, save_table
from orchard_eval.runtime.segmenter import DEFAULT_CONF
from orchard_eval.scenarios import distinct_names
from orchard_eval.scoring import Scores, score
from orchard_eval.splits import Split

MAX_SUBJECTS = 24  # In one figure.
PANEL_SIDE_PX = 640

SUBJECT_COLUMNS = (
    Column("image", "image"),
    Column("subject", "subject"),
    Column("model", "model"),
    Column("detections", "detections", ","),
    Column("score", "confidence", ".3f"),
    Column("stride", "head's stride", "d"),
)
FOCUS_COLUMNS = (
    Column("scenario", "scenario"),
    Column("model", "model"),
    Column("images", "images", ","),
    Column("heat_share", "heat on fruit %", ".1f", 100),
    Column("area_share", "area of fruit %", ".1f", 100),
)
FOCUS_NOTE = (
    "Means over the images with a detection. Heat spread evenly would score the fruit's share of the area."
)


@dataclass(frozen=True)
class Explained:
    figure_png: bytes | None  # None if there was nothing to show, as when no fruit was missed.
    tables: dict[str, Table]

    def save(self, out: Path) -> None:
        with staged_folder(out, "explanation") as folder:
            if self.figure_png:
                (folder / "figure.png").write_bytes(self.figure_png)
            for name, table in self.tables.items():
                save_table(table, folder / name)


def explain_split(
    models: Sequence[Model],
    split: Split,
    *,
    missed: bool = False,
    limit: int = 5,
    conf: float = DEFAULT_CONF,
    layer: Layer = "final",
) -> Explained:
    """Measure the heat on fruit in every image. Show the fullest images, or fruit that the first model missed."""
    measured = [_measure(model, split, conf, layer) for model in models]
    lines = []
    for scenario, row in measured[0][1].rows.items():
        if row.selection.kind in ("all", "image", "fruit"):
            for name, (tally, _) in zip(distinct_names(models), measured, strict=True):
                figures = {"model": name} | vars(tally.focus(row.selection)) if row.fruit else {}
                lines.append({"scenario": scenario} | figures)
                if not figures:
                    break
    focus = Table(f"Share of heat on fruit, {split.name} images", FOCUS_COLUMNS, lines, [FOCUS_NOTE])
    subjects = largest_missed(measured[0][1].verdicts.missed, split) if missed else fullest_images(split)
    shown = explain_subjects(models, subjects[:limit], conf=conf, layer=layer)
    return Explained(shown.figure_png, shown.tables | {"focus": focus})


def explain_subjects(
    models: Sequence[Model],
    subjects: Sequence[Subject],
    *,
    conf: float = DEFAULT_CONF,
    layer: Layer = "final",
) -> Explained:
    """Draw a figure with a column for each subject: the photo, then each model's heat map."""
    if len(subjects) > MAX_SUBJECTS:
        raise InputError("explain", f"one figure holds {MAX_SUBJECTS} subjects at most", "Ask for fewer.")
    names, columns, lines = distinct_names(models), [], []
    for subject in subjects:
        image = read_image(subject.image)
        cams = [GradCam(model, image, layer) for model in models]
        box = _box_of(subject, cams[0], conf)
        photo = thumbnail(image, PANEL_SIDE_PX)
        scale = photo.shape[1] / image.shape[1]
        panels = [Panel(_boxed(photo, box, scale), f"{subject.image.name}\n{subject.what}")]
        for name, cam in zip(names, cams, strict=True):
            heat, caption, facts = _explain(
                cam, box, conf, is_its_own=cam is cams[0] and bool(subject.detection)
            )
            panels.append(Panel(_boxed(draw_heat(photo, heat), box, scale), caption))
            lines.append({"image": subject.image.name, "subject": subject.what, "model": name} | facts)
        columns.append(panels)
    figure = side_by_side(columns, ["photo", *names]) if columns else None
    title = f"Grad-CAM at the {layer} layer, confidence {conf:g}"
    return Explained(
        figure, {"subjects": Table(title, SUBJECT_COLUMNS, lines, [] if lines else ["Nothing to show."])}
    )


def _measure(model: Model, split: Split, conf: float, layer: Layer) -> tuple[HeatTally, Scores]:
    assert split.paths is not None
    tally, found = HeatTally(split.truth), []
    for index, path in enumerate(progress(split.paths, "Explaining", len(split.paths))):
        cam, listed = GradCam(model, read_image(path), layer), split.truth.images[index]
        tally.add(index, cam.of_image(conf))
        size_wh, names = (listed.width, listed.height), model.segmenter.class_names
        found += [
            row | {"image_id": listed.id}
            for row in to_rows(cam.detections(conf), size_wh, names, 0, listed.file_name)
        ]
    return tally, score(split.truth, found, conf=conf, resamples=0, ignore_class=True)


def _box_of(subject: Subject, cam: GradCam, conf: float) -> Sequence[float] | None:
    if subject.detection is None:
        return subject.fruit_xyxy
    detections = cam.detections(conf)
    if not 1 <= subject.detection <= len(detections):
        cause = f"has {len(detections)} detections at confidence {conf:g}, so no number {subject.detection}"
        raise InputError(subject.image, cause, "Give a lower --detection or --conf.")
    return detections[subject.detection - 1].box_xyxy


def _explain(
    cam: GradCam, box: Sequence[float] | None, conf: float, is_its_own: bool
) -> tuple[Heat, str, dict[str, Any]]:
    if box is None:
        count = len(cam.detections(conf))
        return cam.of_image(conf), f"detections: {count}", {"detections": count}
    one = cam.of_detection(box) if is_its_own else cam.of_fruit(box)
    return (
        one.heat,
        f"confidence {one.score:.2f}, stride {one.stride}",
        {"score": one.score, "stride": one.stride},
    )


def _boxed(picture: Image, box_xyxy: Sequence[float] | None, scale: float) -> Image:
    picture = picture.copy()
    if box_xyxy is not None:
        corners = np.rint(np.multiply(box_xyxy, scale)).astype(int).tolist()
        cv2.rectangle(picture, corners[:2], corners[2:], (255, 255, 255), 2)
    return picture
