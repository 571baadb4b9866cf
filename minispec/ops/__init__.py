"""The transformer's operations: plain array code, and a recorder that turns a pass over it into tuned kernels."""
