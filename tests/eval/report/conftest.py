import json

import pytest

from orchard_eval.predict import open_model
from orchard_eval.scenarios import Settings, evaluate
from orchard_eval.splits import Split


@pytest.fixture(scope="session", params=["rendered", "fuji"])
def scored(request, red_model):
    """A data set and a model's evaluation on it."""
    if request.param == "rendered":
        dataset, model = request.getfixturevalue("sample_dataset"), red_model()
    else:
        dataset = request.getfixturevalue("fuji_dataset")
        model = open_model(request.getfixturevalue("stock_weights"))
    split = Split.of_dataset(dataset, "val" if request.param == "rendered" else "test")
    return dataset, evaluate([model], split, Settings())[0]


@pytest.fixture
def results(sample_dataset, tmp_path):
    """Result files of a perfect model, and of one that misses every third fruit."""
    rows = [
        one | {"score": 0.9}
        for one in json.loads(sample_dataset.coco_path("val").read_bytes())["annotations"]
    ]
    for name, chosen in ("perfect", rows), ("<i>poor", [row for n, row in enumerate(rows) if n % 3]):
        (tmp_path / f"{name}.json").write_text(json.dumps(chosen))
    return tmp_path / "perfect.json", tmp_path / "<i>poor.json"
