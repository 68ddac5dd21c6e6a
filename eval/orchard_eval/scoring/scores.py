"""A model's scenario table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from orchard_eval.scoring.detections import ResultsSource
from orchard_eval.scoring.matching import MatchTable, match
from orchard_eval.scoring.rows import Row, measure
from orchard_eval.scoring.selections import ALL, select_all, select_rows
from orchard_eval.scoring.truth import TruthSource
from orchard_eval.scoring.verdicts import Verdicts, judge

DEFAULT_CONF = 0.5
DEFAULT_RESAMPLES = 1000


@dataclass(frozen=True)
class Scores:
    table: MatchTable
    verdicts: Verdicts
    rows: dict[str, Row]
    resamples: int

    @property
    def conf(self) -> float:
        return self.verdicts.conf

    @property
    def overall(self) -> Row:
        return self.rows[ALL]


def score(
    truth: TruthSource,
    predictions: ResultsSource,
    *,
    conf: float = DEFAULT_CONF,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
    ignore_class: bool = False,
    overall_only: bool = False,
) -> Scores:
    """Score COCO results against COCO truth, each a file or its content."""
    table = match(truth, predictions, ignore_class=ignore_class)
    return score_table(table, conf=conf, resamples=resamples, seed=seed, overall_only=overall_only)


def score_table(
    table: MatchTable,
    *,
    conf: float = DEFAULT_CONF,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
    cross: Sequence[str] = (),
    overall_only: bool = False,
) -> Scores:
    verdicts = judge(table, conf)
    selections = [select_all(table)] if overall_only else select_rows(table, cross)
    with threadpool_limits(1, "blas"):  # On such small products its threads wait more than they work.
        rows = {row.name: measure(table, verdicts, row, resamples, seed) for row in selections}
    return Scores(table, verdicts, rows, resamples)
