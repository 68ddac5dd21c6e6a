"""The `orchard-data` command. Each module here imports its work only when run, so help is instant."""

from __future__ import annotations

from orchard_data.cli import build, ingest, sample, tag
from orchard_data.console import run_commands


def main() -> None:
    run_commands(
        "Turn orchard recordings and labels into a leak-free segmentation data set.",
        [ingest.ingest, tag.tag, build.build, sample.sample],
    )
