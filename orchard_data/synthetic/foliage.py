"""What hides fruit: leaves, branches and wires."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from orchard_data.synthetic.canvas import LEAF, WOOD, Canvas, Colour, Point, noise, step, tint

DARK_LEAF, PALE_LEAF = np.array([48, 104, 44]), np.array([72, 168, 126])
BARK: Colour = (84, 104, 128)
STEEL: Colour = (205, 200, 196)
LEAF_ASPECT = 0.5

Gain = float | NDArray[np.float64]  # For all of B, G and R, or for each.


def draw_leaf(
    canvas: Canvas,
    rng: np.random.Generator,
    centre: Point,
    angle: float,
    half_length: float,
    light: Gain = 1,
) -> None:
    """Paint a pointed leaf, folded along its midrib, with side veins."""
    paleness, fold, curl = rng.random(3).tolist()
    half_width, shadow_px = half_length * LEAF_ASPECT, 1 + half_length / 9
    patch = canvas.patch(centre, angle, half_length + shadow_px, half_width + shadow_px)
    if patch is None:
        return
    along = patch.along / half_length
    taper = 1 - along * along
    from_rib = np.abs(patch.across)
    inside_px = half_width * taper * (1 - 0.22 * along.clip(-1, 1)) - from_rib
    veins = np.cos(24 * along - from_rib * (13 / half_width)).clip(0.75, 1) - 0.75
    midrib = (0.6 + half_length / 50 - from_rib).clip(0, 1)
    shade = 0.9 + (fold - 0.5) * 0.4 * np.sign(patch.across) + (curl - 0.5) * 0.6 * along
    colour = light * (DARK_LEAF + paleness * (PALE_LEAF - DARK_LEAF))
    canvas.paint(patch, inside_px, tint(shade + 0.4 * (veins + midrib), tuple(colour)), LEAF, shadow_px)


def draw_rod(
    canvas: Canvas,
    rng: np.random.Generator,
    centre: Point,
    angle: float,
    half_length: float,
    half_width: float,
    colour: Colour = BARK,
    crook: float = 0.02,
) -> None:
    """Paint a round, rough rod through `centre`: a branch, or with no `crook` a wire or post."""
    bend, waves, texture_seed = rng.uniform(-1, 1), rng.uniform(3, 6), rng.integers(2**32)
    sway_px, shadow_px = crook * half_length, 1 + half_width / 2
    patch = canvas.patch(centre, angle, half_length + shadow_px, half_width + 2 * sway_px + shadow_px)
    if patch is None:
        return
    along = patch.along / half_length
    across = patch.across - sway_px * (np.sin(waves * along) + bend * along * along)
    radius = half_width * (1 - 10 * crook * along.clip(-1, 1))
    inside_px = np.minimum(radius - np.abs(across), half_length - np.abs(patch.along))
    # A generator of its own keeps later draws the same whatever the size of the patch.
    roughness = noise(np.random.default_rng(texture_seed), along.shape, 1.5 + half_width / 5)
    shade = 1.1 - 0.4 * np.square((across / radius + 0.3).clip(-1.3, 1.3)) + 0.1 * roughness
    canvas.paint(patch, inside_px, tint(shade, colour), WOOD, shadow_px)


def hide_behind_leaf(
    canvas: Canvas, rng: np.random.Generator, centre: Point, radius: float, share: float, light: Gain = 1
) -> None:
    """Lay a leaf over about `share` of a fruit's width, from a random side."""
    side, tilt = rng.uniform(0, math.tau), rng.uniform(-0.35, 0.35)
    half_length = radius * rng.uniform(1.45, 1.75)
    leaf_centre = step(centre, side, radius * (1 - 2 * share) + half_length * LEAF_ASPECT)
    draw_leaf(canvas, rng, leaf_centre, side + math.pi / 2 + tilt, half_length, light)


def hide_behind_branch(
    canvas: Canvas, rng: np.random.Generator, centre: Point, radius: float, share: float, light: Gain = 1
) -> None:
    """Lay a branch across a fruit, as thick as `share` of its width."""
    angle = rng.uniform(0, math.tau)
    through = step(centre, angle + math.pi / 2, radius * rng.uniform(0, 0.55))
    colour = np.multiply(BARK, light * rng.uniform(0.8, 1.15))
    draw_rod(canvas, rng, through, angle, radius * rng.uniform(2.5, 4), radius * share, tuple(colour))
