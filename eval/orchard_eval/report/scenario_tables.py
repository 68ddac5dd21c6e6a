"""The tables of an evaluation. The terminal, the page and the saved files all show these."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from orchard_eval.report.tables import Column, Table
from orchard_eval.scenarios import Evaluation
from orchard_eval.scoring import Row
from orchard_eval.scoring.verdicts import FALSE_KINDS, MISSED_KINDS, confusion_matrix

_SCENARIO = Column("scenario", "scenario")
_HEADINGS = {"missed_rate": "missed", "false_rate": "false", "accuracy": "accuracy"}
_PRECISIONS = {"precision": "P", "recall": "R", "ap50": "AP50", "ap75": "AP75", "ap": "AP"}


def model_tables(evaluation: Evaluation) -> dict[str, Table]:
    """Return one model's tables by file name."""
    tables = {
        "rates": _rates(evaluation),
        "average-precision": _precisions(evaluation),
        "errors": _errors(evaluation),
    }
    if len(evaluation.scores.table.truth.class_names) > 1:
        tables |= {"strict-rates": _strict_rates(evaluation), "confusion": _confusion(evaluation)}
    return tables


def comparison_tables(evaluations: Sequence[Evaluation]) -> dict[str, Table]:
    """Return the models side by side, and each against the first. One model gives nothing."""
    baseline, *others = evaluations
    differences = {
        f"difference-{place}": _difference(other, baseline) for place, other in enumerate(others, 2)
    }
    return {"models": _side_by_side(evaluations)} | differences if others else {}


def shown_rows(evaluation: Evaluation) -> list[Row]:
    """An empty scene row would only repeat that its tag has no data."""
    return [row for row in evaluation.rows.values() if row.has_data or row.selection.kind != "scene"]


def _lines(evaluation: Evaluation) -> list[dict[str, Any]]:
    return [
        {"scenario": row.name} | (_figures(row) if row.has_data else {}) for row in shown_rows(evaluation)
    ]


def _figures(row: Row) -> dict[str, Any]:
    missed = {f"missed_{kind}": count for kind, count in row.missed_kinds.items()}
    return row.as_dict() | missed | {f"false_{kind}": count for kind, count in row.false_kinds.items()}


def _rate_columns(prefix: str = "") -> list[Column]:
    counts = [Column(prefix + key, key.upper(), ",") for key in ("tp", "fn", "fp")]
    return [
        *counts,
        *(Column(prefix + key, heading, ".2%", interval=True) for key, heading in _HEADINGS.items()),
    ]


def _rates(evaluation: Evaluation) -> Table:
    overall, several = evaluation.scores.overall, len(evaluation.scores.table.truth.class_names) > 1
    title = (
        f"{evaluation.name} on {evaluation.split.name}: {overall.images:,} images, {overall.fruit:,} fruit, "
        f"confidence {evaluation.scores.conf:g}{', class ignored' if several else ''}"
    )
    lines = _lines(evaluation)
    notes = []
    if overall.interval("missed_rate"):
        notes.append(f"In brackets: 95% intervals over {overall.groups:,} capture groups.")
    if any(row.has_data and row.selection.kind == "fruit" for row in evaluation.rows.values()):
        notes.append(
            "A fruit tag's row counts only detections on those fruit; its /scene row counts whole images."
        )
    if any(row.selection.suggested for row in evaluation.rows.values()):
        notes.append("Nobody has confirmed the suggested tags.")
    wrong_class = [Column("wrong_class_rate", "wrong class", ".2%", interval=True)] if several else []
    return Table(title, [_SCENARIO, *_rate_columns(), *wrong_class], lines, notes)


def _strict_rates(evaluation: Evaluation) -> Table:
    columns = [_SCENARIO, *_rate_columns("strict_")]
    if evaluation.scores.overall.risky_called_obvious is not None:
        columns.append(Column("risky_called_obvious", "risky as obvious", ","))
    return Table(
        f"{evaluation.name}: strict rates, where a wrong class is both missed and false",
        columns,
        _lines(evaluation),
    )


def _precisions(evaluation: Evaluation) -> Table:
    columns = [
        Column(f"{shape}_{key}", heading, ".1f", 100, interval=key.startswith("ap"), group=shape)
        for shape in ("box", "mask")
        for key, heading in _PRECISIONS.items()
    ]
    title = f"{evaluation.name}: precision, recall and AP by class, in %; AP alone is AP50:95"
    return Table(title, [_SCENARIO, *columns], _lines(evaluation))


def _errors(evaluation: Evaluation) -> Table:
    columns = [
        Column(f"{outcome}_{kind.label}", kind.label.replace("-", " "), ",", group=outcome)
        for outcome, kinds in (("missed", MISSED_KINDS), ("false", FALSE_KINDS))
        for kind in kinds
    ]
    return Table(f"{evaluation.name}: kinds of error", [_SCENARIO, *columns], _lines(evaluation))


def _confusion(evaluation: Evaluation) -> Table:
    scores = evaluation.scores
    names = scores.table.truth.class_names
    columns = [
        *(Column(f"called_{name}", name, ",", group="called") for name in names),
        Column("missed", "missed", ","),
    ]
    counts = confusion_matrix(scores.table, scores.verdicts).tolist()
    counts[-1][-1] = None
    lines = [
        {"truth": name} | {column.key: count for column, count in zip(columns, line, strict=True)}
        for name, line in zip([*names, "no fruit"], counts, strict=True)
    ]
    return Table(f"{evaluation.name}: confusion matrix", [Column("truth", "truth"), *columns], lines)


def _side_by_side(evaluations: Sequence[Evaluation]) -> Table:
    """The apple paper's Table 6."""
    lines = []
    for row in shown_rows(evaluations[0]):
        if row.selection.kind in ("all", "image", "scene", "blurred"):
            line: dict[str, Any] = {"scenario": row.name}
            for evaluation in evaluations:
                if theirs := evaluation.rows.get(row.name):
                    key = f"{evaluation.name}_strict_accuracy"
                    line |= {
                        key: theirs.strict_accuracy,
                        f"{key}_interval": theirs.interval("strict_accuracy"),
                    }
            lines.append(line)
    columns = [
        Column(f"{each.name}_strict_accuracy", each.name, ".2%", interval=True) for each in evaluations
    ]
    return Table("Strict accuracy of each model, over whole images", [_SCENARIO, *columns], lines)


def _difference(evaluation: Evaluation, baseline: Evaluation) -> Table:
    lines = [
        {"scenario": name} | change.as_dict()
        for name, change in evaluation.versus(baseline).items()
        if evaluation.rows[name].has_data or baseline.rows[name].has_data
    ]
    headings = _HEADINGS | {"mask_ap50": "mask AP50"}
    columns = [
        *(Column(key, key, ",") for key in ("gained", "lost")),
        *(Column(key, heading, "+.1f", 100, interval=True) for key, heading in headings.items()),
    ]
    note = (
        f"Gained: fruit that only {evaluation.name} finds. Lost: fruit that only {baseline.name} finds. "
        "A 95% interval that holds 0 shows no difference. It covers the choice of images, not of training seed."
    )
    return Table(f"{evaluation.name} minus {baseline.name}, in points", [_SCENARIO, *columns], lines, [note])
