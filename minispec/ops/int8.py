"""Rounding a draft's weights to int8. It halves the bytes read, and can't change what is generated."""

import numpy as np


def quantise(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[outputs, inputs] -> the same in int8, and a float32 scale for each output."""
    rounded = weight.astype(np.float32)
    scale = np.maximum(np.maximum(rounded.max(axis=1), -rounded.min(axis=1)) / 127, 1e-30)
    rounded /= scale[:, None]
    return np.rint(rounded, out=rounded).astype(np.int8), scale
