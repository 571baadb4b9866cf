"""One transformer for draft and target, its cache, and the checkpoints that it is read from."""
