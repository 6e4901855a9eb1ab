"""A wide matrix of real images: random crops of the two photographs that come with scikit-learn."""

import numpy as np

SIDE = 128
SHAPE = (6000, SIDE * SIDE * 3)


def load() -> np.ndarray:
    from sklearn.datasets import load_sample_images

    photographs, rng = np.array(load_sample_images().images), np.random.default_rng(0)
    count, height, width, _ = photographs.shape
    corners = rng.integers((count, height - SIDE, width - SIDE), size=(SHAPE[0], 3))
    return np.array([photographs[i, y : y + SIDE, x : x + SIDE].ravel() for i, y, x in corners])
