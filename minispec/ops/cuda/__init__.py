"""The GPU backends: the array code on CuPy, and hand-written kernels for a recorded pass."""
