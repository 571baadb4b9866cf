"""The transformer's operations: plain array code, and tuned kernels behind the same signatures."""
