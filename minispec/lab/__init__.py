"""The lab's experiments and the benchmark: `measure/` takes the numbers, and `report/` draws them."""
