import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("ORCHARD_REAL_DATA")
    if not folder:
        pytest.skip("ORCHARD_REAL_DATA is unset: real photos cannot be shipped with the project")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def run():
    """Run an installed command as a user would: `run("orchard-data", "build", cwd=folder)`."""

    def run_command(command, *arguments, **options):
        line = [Path(sys.executable).with_name(command), *map(str, arguments)]
        return subprocess.run(line, capture_output=True, encoding="utf-8", **options)

    return run_command


@pytest.fixture(scope="session")
def sample_source(tmp_path_factory):
    """A small rendered orchard as LabelMe files, with its datasets.yaml. Read only."""
    from orchard_data.synthetic.sample import render_sample

    folder = tmp_path_factory.mktemp("sample") / "orchard"
    render_sample(folder, count=40)
    return folder


@pytest.fixture(scope="session")
def sample_dataset(sample_source, run, tmp_path_factory):
    """The rendered orchard, built. Read only."""
    from orchard_data.dataset import open_dataset

    folder = tmp_path_factory.mktemp("built")
    done = run("orchard-data", "build", "--source", sample_source, "--out", folder / "sample", cwd=folder)
    assert done.returncode == 0, done.stderr
    return open_dataset(folder / "sample")


@pytest.fixture(scope="session")
def browser():
    """Headless Chromium from PATH, with its own background traffic off."""
    import shutil

    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
