"""Run a study, and write its tables and figures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from orchard_data.dataset import open_dataset
from orchard_data.errors import InputError, InputErrors
from orchard_data.formats.tables import read_table
from orchard_data.images import read_image
from orchard_data.outputs import write_atomic
from orchard_eval.models.lookup import RUNS
from orchard_eval.models.sizes import measure_size
from orchard_eval.models.variants import find_variant
from orchard_eval.predict import open_model
from orchard_eval.runtime.timing import measure
from orchard_eval.scenarios import file_name
from orchard_eval.scoring import read_truth, score
from orchard_eval.splits import Split
from orchard_eval.studies.catalogue import find_study
from orchard_eval.studies.folds import make_folds, truth_of
from orchard_eval.studies.plots import save_plots
from orchard_eval.studies.summary import Entrant, accuracy_table, scenario_table, verdict_table
from orchard_eval.studies.trials import Trial, carry_out_here, carry_out_on_ray
from orchard_eval.tables import Table, save_table
from orchard_eval.training.job import HISTORY_FILE, Job, Material
from orchard_eval.training.recipes import make_recipe
from orchard_eval.training.starting_weights import find_weights

TIMED_IMAGES = 10


@dataclass(frozen=True)
class StudyResult:
    folder: Path
    tables: dict[str, Table]
    failures: list[InputError]  # One for each run that is missing from the tables.


def run_study(
    name: str,
    data: Path | None = None,
    *,
    models: Sequence[str] = (),
    predictions: Sequence[Path] = (),
    seeds: int = 3,
    folds: int | None = None,
    split: str = "test",
    recipe: str | None = None,
    settings: Mapping[str, object] | None = None,
    weights: str | None = None,
    device: str | None = None,
    ray: str | None = None,
    pack: int = 1,
    out: Path | None = None,
) -> StudyResult:
    """Train what is not yet trained, then compare. `predictions` adds other tools' COCO results as rows."""
    study, dataset = find_study(name, models), open_dataset(data)
    out = out or Path("reports") / f"study-{file_name(name)}"
    recipe = recipe or study.recipe
    given = {key: value for key, value in (settings or {}).items() if value is not None}
    training = make_recipe(recipe, {**study.settings, **given})
    start = find_weights(weights, data) if weights else None

    # Each part is what one run trains on, and the images that it then predicts.
    if folds:
        parts = [(fold, fold.val) for fold in make_folds(dataset, folds)]
        pooled = truth_of(dataset, [path for _, images in parts for path in images])
        write_atomic(out / "truth.json", msgspec.json.encode(pooled))
        truth, scored_on = read_truth(pooled), f"{folds} folds of train and val"
    else:
        parts = [(Material.of(dataset), dataset.images(split))]
        truth, scored_on = Split.of_dataset(dataset, split).truth, split
    outsiders = [
        Entrant(path.stem, [score(truth, path, conf=study.conf, resamples=0)]) for path in predictions
    ]

    runs = (RUNS / "studies").resolve()
    runs.mkdir(parents=True, exist_ok=True)
    # By seed first, so that a study cut short has every variant.
    replicates = {
        (variant, seed): [
            Trial(
                Job(find_variant(variant), training, material, seed, start and start.resolve()),
                runs,
                images,
                study.nms_iou,
            )
            for material, images in parts
        ]
        for seed in range(seeds)
        for variant in study.variants
    }
    due = [trial for trials in replicates.values() for trial in trials if not trial.results.is_file()]
    faults = carry_out_on_ray(due, ray, device, pack) if ray and due else carry_out_here(due, device)
    failures = [
        InputError(trial.folder, f"failed: {fault}", "The same command tries it again.")
        for trial, fault in zip(due, faults, strict=True)
        if fault
    ]

    entrants = {variant: Entrant(variant) for variant in study.variants}
    for (variant, seed), trials in replicates.items():
        if all(trial.results.is_file() for trial in trials):
            entrant, results = entrants[variant], _pooled_results(trials)
            write_atomic(out / "predictions" / f"{variant}-seed{seed}.json", msgspec.json.encode(results))
            entrant.scores.append(score(truth, results, conf=study.conf, resamples=0))
            entrant.histories += [read_table(trial.folder / HISTORY_FILE, ["epoch"]) for trial in trials]
            if entrant.size is None:
                entrant.size = measure_size(variant, len(dataset.class_names), training.imgsz)
                entrant.latency_ms = _latency_ms(trials[0], study.conf, device)
    if not any(entrant.scores for entrant in entrants.values()):
        raise InputErrors(failures)

    rows = [*entrants.values(), *outsiders]
    notes = [
        f"In %, on {scored_on} of {dataset.root.name} ({len(truth.images):,} images); mean and standard "
        f"deviation over seeds. P and R at confidence {study.conf:g}, NMS at IoU {study.nms_iou:g}. "
        f"Recipe {recipe}, {training.epochs} epochs at {training.imgsz} px, "
        f"from {start.name if start else 'scratch'}.",
        *(f"Missing, as it failed: {Path(failure.subject).name}." for failure in failures),
    ]
    tables = {
        "accuracy": accuracy_table(study.title, rows, notes),
        "verdicts": verdict_table(rows),
        "scenarios": scenario_table(rows),
    }
    for stem, table in tables.items():
        save_table(table, out / stem)
    save_plots(rows, out)
    return StudyResult(out, tables, failures)


def _pooled_results(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    pooled, before = [], 0
    for trial in trials:
        rows = msgspec.json.decode(trial.results.read_bytes())
        pooled += [row | {"image_id": before + row["image_id"]} for row in rows]
        before += len(trial.images)
    return pooled


def _latency_ms(trial: Trial, conf: float, device: str | None) -> float:
    """Time it here, once all training has ended, so that every variant meets the same idle machine."""
    model = open_model(trial.folder, device=device and device.split(",")[0], throughput=False)
    images = [read_image(path) for path in islice(trial.images, TIMED_IMAGES)]
    return measure(model.segmenter, images, conf, TIMED_IMAGES).median_ms["total"]
