"""Options that several commands share, so that each has one name and one meaning."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

MODEL_HELP = "A variant's name (its latest finished run), a run or export folder, or an Ultralytics .pt."

Model = Annotated[str, Option("--model", help=MODEL_HELP)]
Data = Annotated[
    Path | None,
    Option("--data", help="A built data set's data.yaml or folder. Default: the one built last from here."),
]
Device = Annotated[str | None, Option("--device", help="cpu, 0 or cuda:0. Default: a GPU if there is one.")]
Imgsz = Annotated[int | None, Option("--imgsz", min=32, help="Long side in pixels. Default: as trained.")]
AsJson = Annotated[bool, Option("--json", help="Write JSON, and nothing else, to standard output.")]
