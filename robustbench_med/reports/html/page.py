"""report.html: one file, with its data, style, script and charting library inside."""

import math
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from robustbench_med.analysis import rankings as findings
from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.means import Mean
from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.core.conditions import CLEAN
from robustbench_med.core.version import __version__
from robustbench_med.metrics import meaning_of
from robustbench_med.reports import wording
from robustbench_med.reports.html.page_content import Json, Page, Scope
from robustbench_med.reports.html.sections import SECTIONS


def page(analysis: Analysis, images: Sequence[Path]) -> str:
    """The page's HTML, with `images` as pictures near its end."""
    from plotly.offline import get_plotlyjs  # here, because only the page needs it

    about, templates = Page(analysis, images), files(__package__) / "templates"
    contents = {name: content for name, make in SECTIONS.items() if (content := make(about)) is not None}
    scripts = {name: path for name in contents if (path := templates / "sections" / f"{name}.js").is_file()}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # and keys in their own order
    sources = [templates / "elements.js", templates / "charts.js", templates / "view.js", *scripts.values()]
    return environment.get_template("report.html").render(
        title=analysis.presentation.title or about.default_title,
        analysis=analysis,
        results=analysis.results,
        wording=wording,
        contents=contents,
        data=_plain(_shared_data(about) | {"sections": {name: contents[name] for name in scripts}}),
        style=(templates / "report.css").read_text(encoding="utf-8"),
        library=get_plotlyjs(),
        script="\n".join(each.read_text(encoding="utf-8") for each in sources),
        version=__version__,
    )


def _shared_data(about: Page) -> Json:
    """What every section's script may draw from. `figures` is by method, then by scope, then by metric."""
    analysis, results = about.analysis, about.analysis.results
    methods, seeds = analysis.methods, [len(models) for models in results.methods.values()]
    return {
        "methods": methods,
        "seeds": seeds,
        "references": about.references,
        "metrics": {
            key: {
                "title": each.title,
                "words": wording.spelled_out(each),
                "meaning": meaning_of(results.basis.task, each),
                "higher": each.higher_is_better,
                "ideal": each.ideal,
                "arrow": each.arrow,
                "ranks": key not in results.unranked,
                "floor": each.floor_key,
            }
            for key, each in about.metrics.items()
        },
        "scopes": [_scope(each) for each in about.scopes],
        "figures": [[_figures(analysis, method, each) for each in about.scopes] for method in methods],
        "marks": [[about.marks(method, each) for each in about.scopes] for method in methods],
        "defaults": _defaults(about),
    }


def _scope(scope: Scope) -> Json:
    if isinstance(scope, Mean):
        return {"key": scope.name, "title": f"Mean {wording.under(scope)}", "mean": True}
    group = wording.corruption_title(scope.corruption)
    about = {
        "corruption": scope.corruption,
        "group": group,
        "severity": scope.severity,
        "sweep": scope.is_sweep,
    }
    return {"key": "clean" if scope.is_clean else scope.key, "title": wording.condition_title(scope), **about}


def _figures(analysis: Analysis, method: str, scope: Scope) -> dict[str, list[float | None]]:
    """Each metric as its mean, its deviation over seeds, and any bounds."""
    if isinstance(scope, Mean):
        estimates: dict[str, Estimate] = analysis.method_means[method][scope.name].estimates
    else:
        estimates = cell.estimates if (cell := analysis.method_cells[method].get(scope)) else {}
    return {key: [each.mean, each.sd, *(each.interval or ())] for key, each in estimates.items()}


def _defaults(about: Page) -> Json:
    """The first view: the best method under corruption, against the baseline or else the first other one."""
    analysis = about.analysis
    metric, scope = analysis.shown_metrics()[0], about.means[0] if about.means else CLEAN
    against = analysis.against if analysis.against in about.references else analysis.reference
    model = (findings.ranking(analysis, scope, metric, without=against) or analysis.methods)[0]
    against = against or next((each for each in about.references if each != model), None)
    return {"metric": metric, "model": model, "against": against if against in analysis.methods else None}


def _plain(value: Any) -> Any:
    """A value as JSON has it: lists for arrays, six digits, and null for NaN."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return _rounded(float(value)) if math.isfinite(value) else None
    return value


def _rounded(value: float) -> float:
    """Six decimals, which the page then rounds to the same three as the tables have."""
    rounded = round(value, 6)
    if round(rounded * 1e6) % 1000 == 500:
        return rounded + math.copysign(1e-7, round(value, 3) - rounded)
    return int(rounded) if rounded.is_integer() else rounded
