"""The tables of a report, in the shapes of those in Wu and Gao (MIDL 2026)."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.means import Mean, kept_apart
from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.core.conditions import CLEAN, SWEEP, Condition
from robustbench_med.core.errors import listing
from robustbench_med.reports import latex, wording
from robustbench_med.reports.latex import line, name_column, ranked, text

_SWITCHES = ("method", "label_space", "fusion")
_SYMBOLS = {"scale": "λ / ln C", "smoothing": "ε", "focal_alpha": "α", "focal_gamma": "γ"}  # noqa: RUF001
_RATIO_TITLES = {"corruption_error": "mCE", "relative_corruption_error": "Rel. mCE", "be": "BE", "rbe": "rBE"}


def paper_tables(analysis: Analysis) -> dict[str, str]:
    """LaTeX by file name, for each table that the results can fill."""
    makers: dict[str, Callable[[Analysis], str | None]] = {
        "clean": _clean,
        "robustness": _robustness,
        "summary": _summary,
        "ablation": _ablation,
        "sensitivity": _sensitivity,
        "cost": _cost,
    }
    return {f"{name}.tex": made for name, make in makers.items() if (made := make(analysis))}


def _caption(analysis: Analysis, subject: str, *, tested: bool = True, corrupted: bool = False) -> str:
    results = analysis.results
    parts = [subject, wording.basis(results), *(wording.seen_notes(results) if corrupted else ())]
    if len(results.models) > len(results.methods):
        parts.append("Mean ± sample standard deviation over seeds.")
    if len(results.methods) > 1:
        parts.append("Best in bold, second underlined.")
        if tested:
            parts.append(
                "* marks a lead over all others with p < 0.05 (paired, Holm-corrected over conditions)."
            )
    return " ".join(parts)


def _figures(
    analysis: Analysis, methods: Sequence[str], columns: Sequence[tuple[Condition | Mean, str]]
) -> list[list[str]]:
    """A row of ranked cells per method."""
    metrics = analysis.results.metrics
    by_column = [
        ranked([analysis.estimate(method, under, key) for method in methods], metrics[key].higher_is_better)
        for under, key in columns
    ]
    return [list(cells) for cells in zip(*by_column, strict=True)]


def _titles(analysis: Analysis, metrics: Sequence[str]) -> list[str]:
    return [text(analysis.results.metrics[key].heading) for key in metrics]


def _settings(analysis: Analysis, method: str) -> dict[str, Any]:
    return analysis.results.methods[method][0].settings


def _clean(analysis: Analysis) -> str | None:
    if not (methods := [method for method, cells in analysis.method_cells.items() if CLEAN in cells]):
        return None
    headlines = analysis.results.headlines
    metrics = [*headlines.tabled, headlines.loss]
    floor_key = analysis.results.metrics[headlines.calibration].floor_key or ""
    rows = []
    for method, cells in zip(
        methods, _figures(analysis, methods, [(CLEAN, key) for key in metrics]), strict=True
    ):
        floor = analysis.estimate(method, CLEAN, floor_key)
        rows.append([text(method), *cells[:-1], latex.number(floor.mean) if floor else "--", cells[-1]])
    *titles, last = _titles(analysis, metrics)
    caption = _caption(
        analysis,
        "Results on clean images. Floor is the ECE of a perfectly calibrated model on so few images.",
    )
    columns = name_column(methods) + "c" * (len(metrics) + 1)
    return latex.table("clean", caption, columns, [line(["Method", *titles, "Floor", last])], [rows])


def _robustness(analysis: Analysis) -> str | None:
    """The table of each condition, with methods side by side where they fit, else a row for each."""
    if not (conditions := [condition for condition in analysis.results.conditions if not condition.is_clean]):
        return None
    methods, count = analysis.methods, len(analysis.methods)
    wide = count == 2 and max(map(len, methods)) <= 8 and len(analysis.results.models) == count
    blocks = defaultdict(list)
    for condition in conditions:
        name, severity = condition
        figures = _figures(
            analysis, methods, [(condition, metric) for metric in analysis.results.headlines.tabled]
        )
        key = name if wide or count == 1 else condition
        start = [
            "" if key in blocks else text("Gaussian noise, σ" if condition.is_sweep else name),
            f"{severity:g}",
        ]
        if wide:
            blocks[key].append([*start, *(cell for pair in zip(*figures, strict=True) for cell in pair)])
        else:
            for index, (method, cells) in enumerate(zip(methods, figures, strict=True)):
                blocks[key].append([*(["", ""] if index else start), text(method), *cells])
    if wide:
        header = [
            line(
                [
                    "",
                    "",
                    *(
                        rf"\multicolumn{{2}}{{c}}{{{each}}}"
                        for each in _titles(analysis, analysis.results.headlines.tabled)
                    ),
                ]
            ),
            "".join(rf"\cmidrule(lr){{{first}-{first + 1}}}" for first in range(3, 11, 2)),
            line(["Corruption", "Sev.", *map(text, methods * 4)]),
        ]
    else:
        header = [
            line(["Corruption", "Sev.", "Method", *_titles(analysis, analysis.results.headlines.tabled)])
        ]
    columns = "lc" + ("c" * 8 if wide else name_column(methods) + "cccc")
    caption = _caption(analysis, "Results by corruption and severity.", corrupted=True)
    return latex.table("robustness", caption, columns, header, list(blocks.values()))


def _summary(analysis: Analysis) -> str | None:
    methods, by_method, results = analysis.methods, analysis.method_means, analysis.results
    # A mean of seen and unseen corruptions together is kept only for BE, which is defined so.
    means = [
        mean
        for mean in analysis.means
        if mean.benchmark != SWEEP
        and (mean in kept_apart(analysis.means) or "be" in by_method[methods[0]][mean.name].relative_errors)
    ]
    if not (shown := [by_method[method][mean.name] for method in methods for mean in means]):
        return None
    ratios = [key for key in _RATIO_TITLES if any(key in each.relative_errors for each in shown)]
    headlines = results.headlines
    metrics = (
        [headlines.tabled[0], headlines.agreement, headlines.calibration] if ratios else headlines.tabled
    )
    blocks = []
    for mean in means:
        relative = [
            ranked([by_method[m][mean.name].relative_errors.get(key) for m in methods], False)
            for key in ratios
        ]
        words = [word for word in (mean.benchmark, mean.kind.partition("-")[2]) if word]
        suffix = f" ({listing(words)})" if words else ""
        figures = _figures(analysis, methods, [(mean, key) for key in metrics])
        blocks.append(
            [
                [text(method + suffix), str(len(mean.conditions)), *cells, *rest]
                for method, cells, *rest in zip(methods, figures, *relative, strict=True)
            ]
        )
    subject = ["Means over severities, then over corruptions.", *wording.what_means_are_over(results, means)]
    if any(mean.kind == "mean-seen" for mean in means):
        subject.append("Seen are those that any of the methods saw.")
    if "corruption_error" in ratios:
        subject.append(f"mCE is relative to {analysis.against}.")
    if "be" in ratios:
        subject.append("BE and rBE are relative to AlexNet.")
    if any(each.rbe_unstable for each in shown):
        subject.append("AlexNet loses under 0.015 to some of these corruptions, so rBE is unstable.")
    header = line(
        ["Method", "Cells", *_titles(analysis, metrics), *(text(f"{_RATIO_TITLES[key]} ↓") for key in ratios)]
    )
    columns = name_column(methods) + "c" * (1 + len(metrics) + len(ratios))
    caption = _caption(analysis, " ".join(subject), tested=False, corrupted=True)
    return latex.table("summary", caption, columns, [header], blocks)


def _families(analysis: Analysis, varying: Sequence[str]) -> list[list[str]]:
    """The groups of methods that differ in these settings, and in no other."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for method in analysis.methods:
        settings = _settings(analysis, method)
        if all(key in settings for key in varying):
            rest = sorted(
                (key, str(value)) for key, value in settings.items() if key not in (*varying, "method")
            )
            kind = None if "label_space" in settings else settings["method"]  # diffusion methods are one
            groups[str((kind, rest))][method] = str([settings[key] for key in varying])
    return [list(group) for group in groups.values() if len(set(group.values())) > 1]


def _ablation(analysis: Analysis) -> str | None:
    if not (families := _families(analysis, _SWITCHES[1:])):
        return None
    columns = [(CLEAN, "accuracy"), (CLEAN, "macro_f1"), (CLEAN, "ece")]
    subject = "Ablation of the label space (Simplex: scaled CLR) and of the Transformer interaction layer."
    titles = _titles(analysis, [metric for _, metric in columns])
    if sweep := analysis.results.conditions_of(SWEEP):
        noisy = min(sweep, key=lambda each: abs(each.severity - 0.1))
        columns.append((noisy, "accuracy"))
        titles.append(text("Noise Acc ↑"))
        subject += f" Noise is {noisy.title}; the other columns are on clean images."

    def switches(method: str) -> tuple[bool, bool]:
        return _settings(analysis, method)["label_space"] == "clr", _settings(analysis, method)[
            "fusion"
        ] == "transformer"

    blocks = []
    for family in (sorted(family, key=switches) for family in families):
        figures = zip(family, _figures(analysis, family, columns), strict=True)
        blocks.append(
            [[text(m), *("yes" if on else "no" for on in switches(m)), *cells] for m, cells in figures]
        )
    header = line(["Method", "Simplex", "Interaction", *titles])
    return latex.table(
        "ablation",
        _caption(
            analysis,
            subject,
            corrupted=any(m in analysis.results.seen_by(SWEEP) for each in families for m in each),
        ),
        name_column(analysis.methods) + "c" * (2 + len(columns)),
        [header],
        blocks,
    )


def _sensitivity(analysis: Analysis) -> str | None:
    keys = dict.fromkeys(
        key for method in analysis.methods for key in _settings(analysis, method) if key not in _SWITCHES
    )
    blocks = []
    for key, family in [(name, each) for name in keys for each in _families(analysis, [name])]:
        values: dict[str, Any] = {method: _settings(analysis, method)[key] for method in family}
        if all(isinstance(value, int | float) for value in values.values()):
            family = sorted(family, key=values.__getitem__)
        figures = zip(
            family,
            _figures(analysis, family, [(CLEAN, metric) for metric in analysis.results.headlines.tabled]),
            strict=True,
        )
        blocks.append(
            [
                [
                    "" if index else text(_SYMBOLS.get(key, key)),
                    text(str(values[method])[:24]),
                    text(method),
                    *cells,
                ]
                for index, (method, cells) in enumerate(figures)
            ]
        )
    if not blocks:
        return None
    header = line(["Setting", "Value", "Method", *_titles(analysis, analysis.results.headlines.tabled)])
    caption = _caption(analysis, "Sensitivity to one setting at a time, on clean images.")
    return latex.table(
        "sensitivity", caption, "ll" + name_column(analysis.methods) + "cccc", [header], blocks
    )


def _cost(analysis: Analysis) -> str | None:
    measured = {
        method: costs[0]
        for method, models in analysis.results.methods.items()
        if (costs := [model.cost for model in models if model.cost])
    }
    if not measured:
        return None
    columns = [
        ("latency_ms", "Latency, ms ↓", 1, 2),
        ("images_per_second", "Images/s ↑", 1, 1),
        ("gflops", "GFLOPs ↓", 1, 3),
        ("parameters", "Params, M ↓", 1e6, 2),
        ("peak_memory_mb", "Memory, MB ↓", 1, 0),
    ]
    cells = [
        ranked(
            [
                None if (value := getattr(cost, key)) is None else Estimate(mean=value / unit)
                for cost in measured.values()
            ],
            name.endswith("↑"),
            digits,
        )
        for key, name, unit, digits in columns
    ]
    setups = "; ".join(dict.fromkeys(cost.setup for cost in measured.values()))
    caption = f"Cost on {setups}. Latency and FLOPs are for one image; a multiply-add is two FLOPs."
    lines = [[text(method), *row] for method, *row in zip(measured, *cells, strict=True)]
    header = line(["Method", *(text(name) for _, name, _, _ in columns)])
    return latex.table("cost", caption, name_column(list(measured)) + "r" * 5, [header], [lines])
