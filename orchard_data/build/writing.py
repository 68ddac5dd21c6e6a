"""The second pass: write each selected image with its labels and its augmented copies."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from orchard_data.build.cache import Cache, digest, file_stamps, pack, unpacker
from orchard_data.build.inputs import Input, read_content
from orchard_data.build.naming import copy_stem
from orchard_data.build.parcel import unpack_sample
from orchard_data.build.regions import blank_ignored, fruit_distances_m
from orchard_data.dataset import BLURRED_SPLITS, content_hash, image_folder
from orchard_data.errors import InputError
from orchard_data.formats.coco import tag_fields, to_annotations
from orchard_data.formats.labelme import to_labelme
from orchard_data.formats.yolo import to_rows
from orchard_data.images import decode_checked, encode_jpeg
from orchard_data.outputs import carry_over
from orchard_data.records import Sample
from orchard_data.truth import encode_annotations, image_fields
from orchard_data.workers import Workers

if TYPE_CHECKING:
    from orchard_data.config import AugmentSettings

LABELME_FOLDER = "labelme"


@dataclass(frozen=True, slots=True)
class Recipe:
    """What every job shares."""

    class_ids: Mapping[str, int]
    augment: AugmentSettings
    seed: int


@dataclass(frozen=True, slots=True)
class Job:
    input: Input
    content_hash: str
    clean_suffix: str | None
    classes: list[str]  # Of each fruit.
    split: str
    stem: str


class Written(msgspec.Struct, frozen=True, gc=False, array_like=True):
    files: list[str]  # Relative to the output: the image, its label file, and any other.
    file_hash: str
    label_hash: str
    fruit: int
    operations: tuple[str, ...]
    coco_image: dict[str, Any]
    coco_annotations: bytes


class _Done(msgspec.Struct, frozen=True, gc=False, array_like=True):
    images: list[Written]  # The original, then its copies.
    stamps: str


def label_folder(split: str) -> str:
    return image_folder(split) if split in BLURRED_SPLITS else f"labels/{split}"


def write_all(
    jobs: Sequence[Job], recipe: Recipe, previous: Path, staging: Path, cache: Cache, workers: Workers
) -> list[list[Written]]:
    """Files of the previous build are reused if their job is the same and nobody has touched them."""
    decode = unpacker(_Done).decode
    keys = list(_keys(jobs, recipe))
    results: dict[int, list[Written]] = {}
    for index, key in enumerate(keys):
        if (packed := cache.get(key)) and (done := decode(packed)).stamps == _stamps(previous, done.images):
            for name in (name for written in done.images for name in written.files):
                carry_over(f"{previous}/{name}", f"{staging}/{name}")
            results[index] = done.images
    new = [index for index in range(len(jobs)) if index not in results]
    tasks = ((jobs[index], cache.attachment(jobs[index].input.key)) for index in new)
    outcomes = workers.map(partial(_write, recipe, staging), tasks, "Writing images", len(new))
    for packed, index in zip(outcomes, new, strict=True):
        cache.put(keys[index], packed)
        results[index] = decode(packed).images
    return [results[index] for index in range(len(jobs))]


def _keys(jobs: Sequence[Job], recipe: Recipe) -> Iterator[str]:
    for_training, for_scoring = digest(recipe), digest(recipe.class_ids)
    for job in jobs:
        capture = job.input.entry.capture
        depth = file_stamps([str(capture.depth)]) if capture and capture.depth else None
        shared = for_training if job.split == "train" else for_scoring
        yield digest(shared, job.input.key, depth, job.split, job.stem, job.classes)


def _stamps(root: Path, images: Sequence[Written]) -> str:
    return file_stamps(f"{root}/{name}" for written in images for name in written.files)


def _write(recipe: Recipe, root: Path, task: tuple[Job, bytes]) -> bytes:
    job, parcel = task
    entry = job.input.entry
    sample, content = unpack_sample(parcel, entry, job.classes), read_content(entry)
    if content_hash(content) != job.content_hash:
        raise InputError(entry.path, "changed during the build", "Build again.")
    save = partial(_save, root, job.split, recipe.class_ids)

    training = job.split == "train"
    blanking = training and bool(sample.ignored)
    copying = training and recipe.augment.copies > 0
    suffix = None if blanking else job.clean_suffix
    if copying or not suffix:
        image = decode_checked(content, entry.path)
    if blanking:
        blank_ignored(image, sample)
    images = [save(job.stem + (suffix or ".jpg"), content if suffix else encode_jpeg(image), sample)]
    if copying:
        from orchard_data.augment import make_copies  # Slow to import, and most rebuilds never need it.

        sample = replace(sample, frame=replace(sample.frame, capture=None))  # Depth does not follow a warp.
        copies = make_copies(image, sample, recipe.augment, f"{recipe.seed} {job.content_hash}")
        for number, copy in enumerate(copies, 1):
            stem = copy_stem(job.stem, number)
            images.append(save(f"{stem}.jpg", encode_jpeg(copy.image), copy.sample, copy.operations))
            if recipe.augment.labelme:
                record = to_labelme(copy.sample, f"../{images[-1].files[0]}")
                images[-1].files.append(f"{LABELME_FOLDER}/{stem}.json")
                (root / images[-1].files[-1]).write_bytes(msgspec.json.encode(record))
    return pack(_Done(images, _stamps(root, images)))


def _save(
    root: Path,
    split: str,
    class_ids: Mapping[str, int],
    name: str,
    content: bytes,
    sample: Sample,
    operations: tuple[str, ...] = (),
) -> Written:
    rows = to_rows(sample, class_ids).encode()
    files = [f"{image_folder(split)}/{name}", f"{label_folder(split)}/{posixpath.splitext(name)[0]}.txt"]
    for file, data in zip(files, (content, rows), strict=True):
        (root / file).write_bytes(data)
    annotations = to_annotations(sample, class_ids)
    for annotation, distance in zip(annotations, fruit_distances_m(sample), strict=False):
        if distance is not None:
            annotation["distance_m"] = distance
    coco_image, encoded = image_fields(name, sample), encode_annotations(annotations)
    label_hash = content_hash(rows + encoded + msgspec.json.encode(tag_fields(sample.tags)))
    return Written(
        files, content_hash(content), label_hash, len(sample.instances), operations, coco_image, encoded
    )
