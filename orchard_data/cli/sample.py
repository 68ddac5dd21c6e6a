from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option


def sample(
    out: Annotated[Path, Option("--out", help="A new or empty folder, or an earlier sample.")],
    count: Annotated[int, Option("--count", min=1, help="Number of images.")] = 200,
    seed: Annotated[int, Option("--seed", min=0)] = 0,
) -> None:
    """Render a small orchard as LabelMe files, with a recording and a datasets.yaml that builds it."""
    from orchard_data.synthetic.sample import render_sample

    rendered = render_sample(out, count=count, seed=seed)
    print(f"Rendered {len(rendered.images)} images. Next: orchard-data build --config {rendered.config}")
