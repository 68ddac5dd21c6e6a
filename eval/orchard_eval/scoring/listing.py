"""The match table line by line, for viewers and for other tools."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from orchard_eval.scoring.matching import NONE, among
from orchard_eval.scoring.regions import Flags, Id, Regions, Rle
from orchard_eval.scoring.scores import Scores
from orchard_eval.scoring.truth import TruthImage
from orchard_eval.scoring.verdicts import Verdict

Outcome = Literal["found", "missed", "false", "uncounted"]


@dataclass(frozen=True, slots=True)
class Entry:
    """A fruit or a detection, with what became of it at the scores' confidence."""

    row: int  # In the table's fruit or detections.
    id: Id  # The annotation's id, or the detection's place in the results, from 1.
    image: TruthImage
    class_name: str
    box_xywh: list[float]
    mask: Rle
    outcome: Outcome
    kind: str  # The label of its Verdict.
    confidence: float | None  # For a fruit, that of the detection that took it, however unsure.
    partner: Id | None  # The id of what it matched, however unsure.
    mask_iou: float | None  # With its partner; for a detection without one, with the nearest fruit.
    scenarios: tuple[str, ...]  # The rows that count it.


def list_fruit(scores: Scores, chosen: Flags | None = None) -> Iterator[Entry]:
    """Yield the `chosen` annotations; by default every fruit, without the ignored regions."""
    table, verdicts, fruit = scores.table, scores.verdicts, scores.table.truth.fruit
    iou = table.iou_with(table.any_class)[1]
    for row in np.flatnonzero(~fruit.ignored if chosen is None else chosen).tolist():
        finder = verdicts.finder[row]
        taken = finder != NONE
        yield Entry(
            *_identity(scores, fruit, row),
            outcome="found" if verdicts.found[row] else "missed" if verdicts.missed[row] else "uncounted",
            kind=Verdict(verdicts.fruit[row]).label,
            confidence=float(table.detections.confidence[finder]) if taken else None,
            partner=table.detections.id[finder] if taken else None,
            mask_iou=float(iou[finder]) if taken else None,
            scenarios=tuple(name for name, line in scores.rows.items() if line.selection.fruit[row]),
        )


def list_detections(scores: Scores, chosen: Flags | None = None) -> Iterator[Entry]:
    """Yield the `chosen` detections, the most confident first; by default those that reach the threshold."""
    table, verdicts = scores.table, scores.verdicts
    matches = table.any_class
    iou = table.iou_with(np.where(matches == NONE, table.nearest, matches))[1]
    found = verdicts.confident & among(verdicts.found, matches)
    counted = {
        name: (verdicts.false & line.selection.strays) | (found & among(line.selection.fruit, matches))
        for name, line in scores.rows.items()
    }
    for row in np.flatnonzero(verdicts.confident if chosen is None else chosen).tolist():
        yield Entry(
            *_identity(scores, table.detections, row),
            outcome="found" if found[row] else "false" if verdicts.false[row] else "uncounted",
            kind=Verdict(verdicts.detections[row]).label,
            confidence=float(table.detections.confidence[row]),
            partner=None if matches[row] == NONE else table.truth.fruit.id[matches[row]],
            mask_iou=None if np.isnan(iou[row]) else float(iou[row]),
            scenarios=tuple(name for name, flags in counted.items() if flags[row]),
        )


def _identity(
    scores: Scores, regions: Regions, row: int
) -> tuple[int, Id, TruthImage, str, list[float], Rle]:
    truth = scores.table.truth
    image, class_name = truth.images[regions.image[row]], truth.class_names[regions.category[row]]
    return row, regions.id[row], image, class_name, regions.box_xywh[row].tolist(), regions.masks[row]
