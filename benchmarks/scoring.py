"""Time `orchard-eval scenarios --json` beside pycocotools and hotcoco, whole process.

    python benchmarks/scoring.py FOLDER [--images 700] [--repeats 3] [--peer-python PYTHON] [--report]

FOLDER holds gt.json, and two models' results as dt.json and dt_b.json. If it does not, simulated ones are
written: 100 detections an image, 4 image tags and a capture group to every 10 images. The peers compute box
and mask AP overall and by tag; hotcoco also runs its 1,000-resample `compare`.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import sys
from pathlib import Path
from typing import Any

from timing import EVAL, timed

SIDE = 640
TAGS = ("front-light", "back-light", "rain", "dusk")


def simulate(folder: Path, count: int) -> None:
    import numpy as np
    from pycocotools import mask as rle

    rng = np.random.default_rng(0)
    circle = np.exp(2j * np.pi * np.arange(24) / 24)

    def region(image_id: int, centre: complex, radius: float) -> dict[str, Any]:
        points = centre + radius * circle * rng.normal(1, 0.04, len(circle))
        code = rle.frPyObjects([points.view(float).tolist()], SIDE, SIDE)[0]
        mask = {"size": code["size"], "counts": code["counts"].decode()}
        return {
            "image_id": image_id,
            "category_id": 1,
            "bbox": rle.toBbox(code).tolist(),
            "segmentation": mask,
        }

    def anywhere() -> tuple[complex, float]:
        return complex(*rng.uniform(0, SIDE, 2)), rng.uniform(8, 40)

    images, annotations = [], []
    results: dict[str, list[dict[str, Any]]] = {"dt": [], "dt_b": []}
    for number in range(1, count + 1):
        described = {"file_name": f"{number}.jpg", "tags": [TAGS[number % 4]], "group": number // 10}
        images.append({"id": number, "width": SIDE, "height": SIDE} | described)
        fruit = [anywhere() for _ in range(rng.poisson(10))]
        for centre, radius in fruit:
            record = {"id": len(annotations) + 1, "iscrowd": 0, "area": np.pi * radius**2}
            annotations.append(record | region(number, centre, radius))
        for rows in results.values():
            found = [
                (centre + radius * complex(*rng.normal(0, 0.1, 2)), radius, rng.beta(5, 2))
                for centre, radius in fruit
                if rng.random() < 0.9
            ]
            found += [(*anywhere(), rng.beta(1, 8)) for _ in range(100 - len(found))]
            rows += [region(number, centre, radius) | {"score": score} for centre, radius, score in found]
    truth = {
        "info": {},
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 1, "name": "apple"}],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in (results | {"gt": truth}).items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def run_peer(tool: str, folder: Path) -> dict[str, dict[str, float]]:
    if tool == "hotcoco":
        from hotcoco import COCO, COCOeval, compare
    else:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval

    truth = COCO(str(folder / "gt.json"))
    results = truth.loadRes(str(folder / "dt.json"))
    tagged: dict[str, list[int]] = {}
    for image in truth.imgs.values():
        for tag in image["tags"]:
            tagged.setdefault(tag, []).append(image["id"])

    def evaluated(found: Any, kind: str, image_ids: list[int] | None = None) -> Any:
        evaluator = COCOeval(truth, found, kind)
        if image_ids:
            evaluator.params.imgIds = image_ids
        for step in (evaluator.evaluate, evaluator.accumulate, evaluator.summarize):
            step()
        return evaluator

    figures = {}
    for figure, kind in (("box_ap", "bbox"), ("mask_ap", "segm")):
        overall = evaluated(results, kind)
        if tool == "hotcoco":
            slices = overall.slice_by(tagged)
            by_tag = {tag: slices[tag]["AP"] for tag in tagged}
        else:
            by_tag = {tag: evaluated(results, kind, image_ids).stats[0] for tag, image_ids in tagged.items()}
        figures[figure] = by_tag | {"all": overall.stats[0]}
    if tool == "hotcoco":
        compare(overall, evaluated(truth.loadRes(str(folder / "dt_b.json")), "segm"), n_bootstrap=1000)
    return figures


def best_of(repeats: int, *command: object) -> tuple[float, Any]:
    """Return the shortest wall time, and the JSON on the last line of standard output."""
    times, printed = zip(*(timed(*command) for _ in range(repeats)), strict=True)
    return min(times), json.loads(printed[-1].splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=700)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--peers", nargs="*", default=["pycocotools", "hotcoco"])
    parser.add_argument("--report", action="store_true", help="also time writing the report")
    parser.add_argument("--run-peer", help=argparse.SUPPRESS)
    given = parser.parse_args()
    folder = given.folder
    if given.run_peer:
        with contextlib.redirect_stdout(io.StringIO()):
            figures = run_peer(given.run_peer, folder)
        print(json.dumps(figures))
        return
    if not (folder / "gt.json").is_file():
        simulate(folder, given.images)

    command = [EVAL, "scenarios", "--json"]
    command += ["--truth", folder / "gt.json", "--predictions", folder / "dt.json"]
    ours, output = best_of(given.repeats, *command)
    rows = output["models"]["dt"]["scenarios"]
    print(f"orchard, {rows['all']['images']:,} images: {ours:.2f} s")
    extras = {"two models": ("--predictions", folder / "dt_b.json")}
    extras |= {"with the report": ("--out", folder / "report")} if given.report else {}
    for name, options in extras.items():
        print(f"orchard, {name}: {best_of(given.repeats, *command, *options)[0]:.2f} s")
    for tool in given.peers:
        seconds, figures = best_of(given.repeats, given.peer_python, __file__, folder, "--run-peer", tool)
        gap = max(
            abs(rows[tag][figure] - ap) for figure, by_tag in figures.items() for tag, ap in by_tag.items()
        )
        print(f"{tool}: {seconds:.2f} s, {seconds / ours:.1f} times ours; largest difference in AP {gap:.1e}")


if __name__ == "__main__":
    main()
