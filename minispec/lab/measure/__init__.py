"""The measurements behind `minispec lab` and `minispec bench`."""
