"""The GPU backends: the array code on CuPy, and hand-written kernels behind the same signatures."""
