import pytest
import torch

from orchard_eval.training.recipes import Recipe
from orchard_eval.training.updates import Updater


def test_the_schedule_is_that_of_ultralytics():
    from ultralytics.utils.torch_utils import one_cycle

    network = torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), torch.nn.BatchNorm2d(1))
    updater = Updater(network, Recipe(epochs=10, batch=16), steps_per_epoch=4, dtype=torch.float32)
    updates = {}
    for step in range(40):
        updater.learn(network(torch.rand(2, 1, 2, 2)).sum(), step, network)
        updates[updater.last_update] = {
            group["name"]: group["lr"] for group in updater.optimizer.param_groups
        }

    # Batches are summed in ones at first, in fours after the warm-up, and none is left over.
    assert list(updates) == [0, 1, 3, 5, 8, 12, 16, 20, 24, 28, 32, 36, 39]
    assert updates[0] == {"weights": 0, "norms": 0, "biases": 0.1}
    assert updates[20]["weights"] == pytest.approx(0.01 * one_cycle(1, 0.01, 10)(5))
    assert [group["weight_decay"] for group in updater.optimizer.param_groups] == [0.0005, 0, 0]
