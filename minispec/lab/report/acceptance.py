"""The heat maps of α, and under them texts coloured token by token."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from minispec.lab.report.charts import INK, label, new_chart
from minispec.lab.report.exhibit import NO_ROUNDS, Exhibit, Passage
from minispec.lab.results import Results, Sample

LONGEST_NAME = 40  # characters of a task's name in a sentence
FEWEST = 20  # examined guesses at a position; with fewer, its α isn't worth a sentence


def show_acceptance(results: Results) -> Exhibit | None:
    if not (samples := results["samples"]):
        return None
    tasks = list(dict.fromkeys(sample["task"] for sample in samples))
    temperatures = sorted({sample["temperature"] for sample in samples})
    k = results["settings"]["k"]
    counts = np.zeros((2, len(tasks), len(temperatures), k), int)  # accepted, then examined
    for sample in samples:
        cell = tasks.index(sample["task"]), temperatures.index(sample["temperature"])
        counts[:, *cell] += [sample["accepted"], sample["examined"]]
    passages = [_passage(samples, task, results["settings"]["temperature"]) for task in tasks]
    if not counts.any():
        return Exhibit(NO_ROUNDS, details=[*passages])

    stacked = k > 6  # side by side, the cells would be too narrow for their counts
    chart = new_chart((1.3 + 0.5 * len(tasks)) * (2 if stacked else 1))
    if stacked:
        by_position, by_temperature = chart.subplots(2)
    else:
        by_position, by_temperature = chart.subplots(1, 2, sharey=True, width_ratios=[max(k, 3), len(temperatures)])
    names = [label(task) for task in tasks]
    _heat_map(by_position, counts.sum(axis=2), names, [str(i + 1) for i in range(k)])
    image = _heat_map(by_temperature, counts.sum(axis=3), names, [f"{each:g}" for each in temperatures])
    by_position.set(title="α by draft position", xlabel="position in the round")
    by_temperature.set(title="α by temperature", xlabel="temperature")
    chart.colorbar(image, ax=[by_position, by_temperature], fraction=0.03, pad=0.02)
    return Exhibit(_finding(counts, tasks, temperatures), chart, [*passages])


def _finding(counts: np.ndarray, tasks: list[str], temperatures: list[float]) -> str:
    def rates(names: list[str], *summed: int, fewest: int = 1) -> list[tuple[float, str]]:
        cells = zip(names, *counts.sum(axis=summed), strict=True)
        return [(kept / seen, f"{kept / seen:.2f} {name}") for name, kept, seen in cells if seen >= fewest]

    names = [task if len(task) <= LONGEST_NAME else f"{task[:LONGEST_NAME]}…" for task in tasks]
    by_task = sorted(rates([f"on “{name}”" for name in names], 2, 3))
    by_position = rates([f"at position {i + 1}" for i in range(counts.shape[-1])], 1, 2, fewest=FEWEST)
    by_temperature = rates([f"at temperature {each:g}" for each in temperatures], 1, 3)
    accepted, examined = counts.sum(axis=(1, 2, 3))
    spans = [f"from {each[0][1]} to {each[-1][1]}" for each in (by_task, by_position, by_temperature) if len(each) > 1]
    overall = f"Of {examined:,} examined guesses {accepted:,} stayed, so α = {accepted / examined:.2f}."
    return f"{overall} It goes {'; '.join(spans)}." if spans else overall


def _heat_map(axes: Axes, counts: np.ndarray, rows: list[str], columns: list[str]) -> AxesImage:
    accepted, examined = counts
    rates = np.ma.masked_array(accepted / np.maximum(examined, 1), examined == 0)
    image = axes.imshow(rates, colormaps["YlGnBu"].with_extremes(bad="#eeeff1"), vmin=0, vmax=1, aspect="auto")
    size = 10.5 if len(columns) <= 10 else 8
    for (row, column), count in np.ndenumerate(examined):
        colour = "white" if count and rates[row, column] > 0.55 else INK
        rate = f"{rates[row, column]:.2f}" if count else "–"
        axes.text(column, row - 0.12, rate, ha="center", va="center", color=colour, size=size)
        axes.text(column, row + 0.24, f"n={count}", ha="center", va="center", color=colour, size=size - 2.5)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image


def _passage(samples: list[Sample], task: str, temperature: float) -> Passage:
    """The task's first text, at the run's temperature if the run got that far."""
    sample = min((each for each in samples if each["task"] == task), key=lambda s: s["temperature"] != temperature)
    kept = f"{sum(sample['accepted'])} of {sum(sample['examined'])} examined guesses accepted"
    return Passage(f"{task} · temperature {sample['temperature']:g} · {kept}", sample["prompt"], sample["tokens"])
