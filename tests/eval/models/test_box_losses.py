from math import exp

import pytest
import torch

from orchard_eval.models.box_losses import make_box_loss

IMAGE_HW = torch.tensor([30.0, 40.0])
# They share 6 x 8 of 10 x 10 and 10 x 8, so IoU is 48 / 132. Corners lie (4, 2) and (4, 0) apart.
PREDICTED, TRUE = [0.0, 0.0, 10.0, 10.0], [4.0, 2.0, 14.0, 10.0]
IOU_LOSS = 1 - 48 / 132
DISTANCE = exp((4**2 + 1**2) / (14**2 + 10**2))


def gain(outlier):
    return outlier / (3 * 1.9 ** (outlier - 3))


def loss_of(loss, predicted=PREDICTED, true=TRUE):
    return loss(torch.tensor([predicted]), torch.tensor([true]), IMAGE_HW).item()


@pytest.mark.parametrize(
    ("name", "predicted", "expected"),
    [
        ("mpdiou", PREDICTED, IOU_LOSS + (20 + 16) / (30**2 + 40**2)),
        ("mpdiou-box", PREDICTED, IOU_LOSS + (20 + 16) / (10**2 + 10**2)),
        ("mpdiou", [24.0, 2.0, 34.0, 10.0], 1 + (400 + 400) / 2500),
        ("mpdiou", TRUE, 0),
        ("wiou", PREDICTED, gain(IOU_LOSS) * DISTANCE * IOU_LOSS),
        ("wiou", TRUE, 0),
        ("ciou", [6.0, 2.0, 16.0, 10.0], 1 - 64 / 96 + 2**2 / (12**2 + 8**2)),
    ],
)
def test_values_worked_out_from_the_equations(name, predicted, expected):
    assert loss_of(make_box_loss(name, 100).eval(), predicted) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("steps", [40, 4000])
def test_wiou_mean_has_left_its_start_a_quarter_into_any_run(steps):
    loss = make_box_loss("wiou", steps)
    for _ in range(steps // 4):
        value = loss_of(loss)
    mean = IOU_LOSS + 0.05 * (1 - IOU_LOSS)
    assert loss.mean_iou_loss.item() == pytest.approx(mean, abs=1e-4)
    assert value == pytest.approx(gain(IOU_LOSS / mean) * DISTANCE * IOU_LOSS, abs=1e-4)


def test_wiou_mean_rests_in_validation_and_on_empty_batches():
    loss = make_box_loss("wiou", 10)
    loss(torch.empty(0, 4), torch.empty(0, 4), IMAGE_HW)
    loss_of(loss.eval())
    assert loss.mean_iou_loss == 1


def test_wiou_sends_no_gradient_through_its_gain_or_the_enclosing_box():
    predicted = torch.tensor([PREDICTED], requires_grad=True)
    make_box_loss("wiou", 10).eval()(predicted, torch.tensor([TRUE]), IMAGE_HW).sum().backward()
    # Moving x1 right takes 10 from the union and brings the centres half as much nearer.
    iou_slope, distance_slope = -48 * 10 / 132**2, DISTANCE * -4 / (14**2 + 10**2)
    expected = gain(IOU_LOSS) * (DISTANCE * iou_slope + distance_slope * IOU_LOSS)
    assert predicted.grad[0, 0].item() == pytest.approx(expected, abs=1e-6)
