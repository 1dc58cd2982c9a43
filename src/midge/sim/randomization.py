"""Domain randomization that all worlds share: dim light, blank walls and bystanders."""

import numpy as np

from midge.scene.person import SIDES, Gesture, Person

DIM_PROBABILITY, BLANK_PROBABILITY, BYSTANDER_PROBABILITY = 0.25, 0.25, 0.3


def sample_brightness(is_dim: bool, rng: np.random.Generator) -> float:
    """Return a `World.brightness`, for a poorly lit room if `is_dim`."""
    return rng.uniform(0.35, 0.6) if is_dim else rng.uniform(1, 3)


def sample_bystander(rng: np.random.Generator, texture_count: int) -> Person:
    """Return a person with relaxed hands, dressed in the first `texture_count` textures."""
    return Person(rng, {side: Gesture.sample_relaxed(rng) for side in SIDES}, texture_count)
