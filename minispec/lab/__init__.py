"""Experiments, the audit and the benchmark: everything that measures the decoders."""
