"""Time `orchard-data build` beside CleanVision, labelme2yolo and albumentations, whole process.

    python benchmarks/build.py LABELME_DIR --peer-python PYTHON [--repeats 2]

The folder is flat, and on the same file system as TMPDIR. PYTHON has cleanvision, labelme2yolo and
albumentations. Both sides use every core, split 7:2:1, and write one augmented JPEG of quality 95 for each
training image.
"""

import argparse
import os
import shutil
import subprocess
import sys
from multiprocessing import Pool
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import DATA, timed

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def peer_copy(image_path):
    import albumentations
    import cv2
    import numpy as np

    if not hasattr(peer_copy, "transform"):
        cv2.setNumThreads(1)
        steps = [
            albumentations.HorizontalFlip(),
            albumentations.Affine(scale=(0.8, 1.2), rotate=(-15, 15), keep_ratio=True, p=1),
            albumentations.RandomBrightnessContrast(p=1),
        ]
        keypoints = albumentations.KeypointParams("xy", remove_invisible=False)
        peer_copy.transform = albumentations.Compose(steps, keypoint_params=keypoints)
    label_path = image_path.parents[2] / "labels/train" / f"{image_path.stem}.txt"
    image, rows = cv2.imread(str(image_path)), [line.split() for line in label_path.read_text().splitlines()]
    size_wh = image.shape[1::-1]
    points = np.array([number for row in rows for number in row[1:]], np.float32).reshape(-1, 2) * size_wh
    copy = peer_copy.transform(image=image, keypoints=points)
    numbers = iter((np.reshape(copy["keypoints"], (-1, 2)) / size_wh).clip(0, 1).ravel().tolist())
    text = "".join(" ".join([row[0], *(f"{next(numbers):.6f}" for _ in row[1:])]) + "\n" for row in rows)
    cv2.imwrite(str(image_path.with_name(f"{image_path.stem}_copy.jpg")), copy["image"])
    label_path.with_stem(f"{image_path.stem}_copy").write_text(text)


def peer_build(source, out):
    import albumentations  # noqa: F401 (once, before the workers fork)
    from cleanvision import Imagelab

    lab = Imagelab(data_path=str(source), verbose=False)
    lab.find_issues(
        {"blurry": {}, "exact_duplicates": {}, "near_duplicates": {}}, os.cpu_count(), verbose=False
    )
    repeats = {
        name
        for kind in ("exact", "near")
        for same in lab.info[f"{kind}_duplicates"]["sets"]
        for name in same[1:]
    }
    kept = out.with_name("kept")
    kept.mkdir()
    for image in map(Path, set(lab.issues.index[~lab.issues["is_blurry_issue"]]) - repeats):
        for path in filter(Path.exists, (image, image.with_suffix(".json"))):
            (kept / path.name).hardlink_to(path)  # labelme2yolo passes over symbolic links.
    options = ["--output_format=polygon", "--val_size=0.2", "--test_size=0.1", f"--output_dir={out}"]
    subprocess.run(
        [Path(sys.executable).with_name("labelme2yolo"), f"--json_dir={kept}", *options], check=True
    )
    with Pool() as pool:
        pool.map(peer_copy, list(out.glob("images/train/*")), chunksize=8)
    shutil.rmtree(kept)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=lambda text: Path(text).resolve())
    parser.add_argument("--peer-python", default=sys.executable, type=os.path.abspath)
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    for _ in range(given.repeats):
        with TemporaryDirectory() as scratch:
            command = (DATA, "build", "--source", given.source, "--out", Path(scratch, "ours"))
            ours, again = (timed(*command, cwd=scratch)[0] for _ in range(2))
            peer, _ = timed(given.peer_python, __file__, "--peer", given.source, Path(scratch, "peer"))
            counts = [len(list(Path(scratch, side).glob("images/*/*"))) for side in ("ours", "peer")]
        print(
            f"peer {peer:.1f} s, {counts[1]:,} images; ours {ours:.1f} s ({peer / ours:.2f}x), {counts[0]:,} "
            f"images; unchanged rebuild {again:.2f} s ({peer / again:.0f}x)"
        )


if __name__ == "__main__":
    peer_build(*map(Path, sys.argv[2:])) if sys.argv[1:2] == ["--peer"] else main()
