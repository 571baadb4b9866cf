"""From results to the page and its charts. Nothing here measures, so a report can be drawn again."""

import base64
import re
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from minispec.lab.folder import CHARTS, PAGE
from minispec.lab.report.acceptance import show_acceptance
from minispec.lab.report.charts import chart_style, png
from minispec.lab.report.drafts import show_drafts
from minispec.lab.report.exhibit import Passage, Table
from minispec.lab.report.latency import show_latency
from minispec.lab.report.losslessness import show_losslessness
from minispec.lab.report.methods import show_methods
from minispec.lab.report.ranking import noise_warning
from minispec.lab.report.row_costs import show_row_costs
from minispec.lab.report.speed import show_speed
from minispec.lab.results import Results

SHOWS = (show_speed, show_acceptance, show_latency, show_losslessness, show_drafts, show_row_costs, show_methods)


@dataclass(frozen=True)
class Report:
    files: dict[str, bytes]
    findings: list[str]
    warning: str | None = None  # that the timings are too noisy to rank


def render(results: Results) -> Report:
    with chart_style():
        exhibits = {name: exhibit for name, show in zip(CHARTS, SHOWS, strict=True) if (exhibit := show(results))}
        images = {name: png(exhibit.chart) for name, exhibit in exhibits.items() if exhibit.chart}
    templates = Environment(
        loader=PackageLoader("minispec.lab.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests |= {"table": lambda x: isinstance(x, Table), "passage": lambda x: isinstance(x, Passage)}
    embedded = {name: base64.b64encode(image).decode() for name, image in images.items()}
    warning = noise_warning(results["trials"])
    page = templates.get_template("report.html.jinja").render(
        results, exhibits=exhibits, images=embedded, warning=warning
    )
    files = {f"{name}.png": image for name, image in images.items()} | {PAGE: page.encode()}
    return Report(files, list(dict.fromkeys(exhibit.finding for exhibit in exhibits.values())), warning)


def _visible(value: Any) -> Any:
    """Spell out what a page can't show: control characters, and the half characters that JSON allows."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], value)
