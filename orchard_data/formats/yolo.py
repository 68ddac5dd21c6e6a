"""YOLO-seg text rows: a class id, then one ring in fractions of the image's width and height."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np
import shapely

from orchard_data.errors import InputError
from orchard_data.formats.drawing import Drawing, Kind, Shape, check_shape_count, checked_points
from orchard_data.formats.text import read_text
from orchard_data.geometry import polygon_from, single_ring
from orchard_data.records import Sample

NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
DECIMALS = 6
MAX_FRACTION = 2.0  # Outlines may leave the image a little. Beyond this, the numbers are pixels.


def to_rows(sample: Sample, class_ids: Mapping[str, int]) -> str:
    """Return the label file's text: a row for each fruit, whatever its parts and holes."""
    rows = []
    for fruit in sample.instances:
        fractions = np.round(single_ring(fruit.outline) / sample.frame.size_wh, DECIMALS)
        # msgspec prints floats several times faster than Python does.
        numbers = msgspec.json.encode(fractions.ravel().tolist())[1:-1].replace(b",", b" ")
        rows.append(f"{class_ids[fruit.label]} {numbers.decode()}\n")
    return "".join(rows)


def parse_rows(text: str, size_wh: tuple[int, int], names: Mapping[int, str], path: Path) -> Drawing:
    """Without `names`, a class's label is its id."""
    lines = text.splitlines()
    check_shape_count(len(lines), path)
    rows = ((number, line.split()) for number, line in enumerate(lines, 1))
    return Drawing([_shape(row, number, size_wh, names, path) for number, row in rows if row])


def _shape(
    row: list[str], number: int, size_wh: tuple[int, int], names: Mapping[int, str], path: Path
) -> Shape:
    def fault(cause: str) -> InputError:
        return InputError(
            path, f"line {number} {cause}", "A row is: class x1 y1 x2 y2 x3 y3 ..., from 0 to 1."
        )

    try:
        class_id, *values = map(float, row)
    except ValueError:
        raise fault("holds text that is not a number") from None
    if len(values) < 4 or len(values) % 2:
        raise fault(f"has {len(row)} columns")
    if not class_id.is_integer() or class_id < 0 or (names and int(class_id) not in names):
        raise fault(f"has the unknown class id {row[0][:20]}")
    fractions = checked_points(values, len(values), path)
    if np.abs(fractions).max() > MAX_FRACTION:
        raise fault("is not in fractions of the image's size")
    label, points = names.get(int(class_id), str(int(class_id))), fractions * size_wh
    if len(points) == 2:
        centre, size = points
        return Shape(label, Kind.BOX, shapely.box(*(centre - size / 2), *(centre + size / 2)))
    return Shape(label, Kind.OUTLINE, polygon_from(points))


def read_names(path: Path, encoding: str | None = None) -> dict[int, str]:
    """Return class names by id, from a data.yaml or a list with a name on each line."""
    import yaml

    text = read_text(path, encoding)
    if path.suffix not in (".yaml", ".yml"):
        return {index: name.strip() for index, name in enumerate(text.splitlines()) if name.strip()}
    try:
        # The base loader leaves `no` and `1` as the text that they are.
        names = yaml.load(text, yaml.BaseLoader)["names"]
        names = dict(enumerate(names)) if isinstance(names, list) else names
        return msgspec.convert(names, dict[int, str], strict=False)
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError, KeyError, TypeError):
        raise InputError(
            path, "has no readable `names`", "List the classes, as in `names: [apple]`."
        ) from None
