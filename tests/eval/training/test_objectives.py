from copy import deepcopy

import numpy as np
import pytest
import torch

from orchard_eval.models.network import build_network
from orchard_eval.models.variants import find_variant
from orchard_eval.training.batches import Batch
from orchard_eval.training.objectives import make_objective, network_input, ultralytics_targets
from orchard_eval.training.shortcuts import take_shortcuts

SIDE = 96


def random_batch(seed, fruit_per_image=(5, 0, 9)):
    """Boxes from under one mask cell to most of the image, overlapping, with one empty image."""
    rng = np.random.default_rng(seed)
    count = sum(fruit_per_image)
    sizes = np.exp(rng.uniform(np.log(3), np.log(80), (count, 2)))
    corners = rng.uniform(0, SIDE - sizes)
    owners = [rng.integers(0, fruit + 1, (SIDE // 4, SIDE // 4)) for fruit in fruit_per_image]
    arrays = (
        rng.integers(0, 256, (len(fruit_per_image), SIDE, SIDE, 3), np.uint8),
        np.array(owners, np.int16),
        np.repeat(np.arange(len(fruit_per_image)), fruit_per_image),
        rng.integers(0, 2, count),
        np.hstack([corners, corners + sizes]).astype(np.float32),
    )
    return Batch(*map(torch.from_numpy, arrays))


def gradient(network):
    return torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])


@pytest.mark.parametrize(
    ("name", "seed", "fruit"),
    [("yolov8n", 0, (5, 0, 9)), ("yolov8n", 1, (30, 1)), ("yolov8n", 2, (0, 0)), ("yolo26n", 3, (5, 0, 9))],
)
def test_loss_and_gradients_equal_those_of_ultralytics(name, seed, fruit):
    torch.manual_seed(seed)
    variant, batch = find_variant(name), random_batch(seed, fruit)
    ours = build_network(variant, 2)
    objective = make_objective(ours, variant, epochs=10, steps=100, dtype=torch.float32)
    stock = deepcopy(ours)
    take_shortcuts(ours, torch.device("cpu"))

    loss = objective(batch, 0)[0] * len(fruit)
    loss.backward()
    targets = ultralytics_targets(batch, objective.criterion)
    expected = stock(targets | {"img": network_input(batch.images, torch.float32)})[0].sum()
    expected.backward()

    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert (gradient(ours) - gradient(stock)).norm() < 1e-4 * gradient(stock).norm()
