"""Find images that share pixels across the splits of any data set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchard_data.images import read_image
from orchard_data.quality.overlap import find_overlaps
from orchard_data.quality.signature import sign


@dataclass(frozen=True, slots=True)
class Leak:
    image: Path
    split: str
    twin: Path
    twin_split: str
    kind: str
    score: float


def find_leaks(splits: Mapping[str, Sequence[Path]]) -> list[Leak]:
    images = [(path, split) for split, paths in splits.items() for path in paths]
    layout = find_overlaps([sign(read_image(path)) for path, _ in images])
    return [
        Leak(*images[b], *images[a], "overlap", 1) for a, b in layout.links if images[a][1] != images[b][1]
    ]


def find_overlapping(new: Sequence[Path], known: Sequence[Path]) -> dict[Path, Path]:
    return {leak.image: leak.twin for leak in find_leaks({"known": known, "new": new})}
