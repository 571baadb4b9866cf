"""The `cpu` backend: the operations of `ops/arrays.py` as threaded vector kernels."""
