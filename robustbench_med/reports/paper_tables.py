"""The tables of a report, in the shapes of those in Wu and Gao (MIDL 2026)."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from robustbench_med.errors import listing
from robustbench_med.metrics import METRICS
from robustbench_med.reports import latex
from robustbench_med.reports.latex import line, name_column, ranked, text
from robustbench_med.reports.view import CLEAN, Stat, View, condition_name, title
from robustbench_med.runs.schema import SWEEP
from robustbench_med.stats.results import Condition, Row
from robustbench_med.stats.summaries import MEAN, SEEN, UNSEEN, summarise

_SWITCHES = ("method", "label_space", "fusion")
_SYMBOLS = {"scale": "λ / ln C", "smoothing": "ε", "focal_alpha": "α", "focal_gamma": "γ"}  # noqa: RUF001


def paper_tables(view: View, against: str | None) -> dict[str, str]:
    """LaTeX by file name, for each table that the results can fill."""
    makers: dict[str, Callable[[], str | None]] = {
        "clean": lambda: _clean(view),
        "robustness": lambda: _robustness(view),
        "summary": lambda: _summary(view, against),
        "ablation": lambda: _ablation(view),
        "sensitivity": lambda: _sensitivity(view),
        "cost": lambda: _cost(view),
    }
    return {f"{name}.tex": made for name, make in makers.items() if (made := make())}


def _caption(view: View, subject: str, *, tested: bool = True, corrupted: bool = False) -> str:
    parts = [subject, view.basis(), *(view.seen_notes() if corrupted else ())]
    if any(len(view.of_method(method)) > 1 for method in view.methods):
        parts.append("Mean ± sample standard deviation over seeds.")
    if len(view.methods) > 1:
        parts.append("Best in bold, second underlined.")
        if tested:
            parts.append(
                "* marks a lead over all others with p < 0.05 (paired, Holm-corrected over conditions)."
            )
    return " ".join(parts)


def _figures(view: View, methods: Sequence[str], columns: Sequence[tuple[Condition, str]]) -> list[list[str]]:
    """A row of ranked cells per method."""
    by_column = [
        ranked([view.stat(method, condition, metric) for method in methods], METRICS[metric].higher_is_better)
        for condition, metric in columns
    ]
    return [list(cells) for cells in zip(*by_column, strict=True)]


def _titles(metrics: Sequence[str]) -> list[str]:
    return [text(title(metric)) for metric in metrics]


def _clean(view: View) -> str | None:
    if not (methods := [method for method in view.methods if view.cell(method, CLEAN)]):
        return None
    metrics = [*view.headlines, "nll"]
    rows = []
    for method, cells in zip(
        methods, _figures(view, methods, [(CLEAN, metric) for metric in metrics]), strict=True
    ):
        floor = view.stat(method, CLEAN, "ece_floor")
        rows.append([text(method), *cells[:4], latex.number(floor.mean) if floor else "--", cells[4]])
    header = line(["Method", *_titles(view.headlines), "Floor", *_titles(["nll"])])
    caption = _caption(
        view, "Results on clean images. Floor is the ECE of a perfectly calibrated model on so few images."
    )
    return latex.table("clean", caption, name_column(methods) + "c" * 6, [header], [rows])


def _robustness(view: View) -> str | None:
    """Methods side by side where they fit, else a row for each."""
    if not (conditions := [condition for condition in view.conditions if condition != CLEAN]):
        return None
    methods, count = view.methods, len(view.methods)
    wide = count == 2 and max(map(len, methods)) <= 8 and all(len(view.of_method(m)) == 1 for m in methods)
    blocks = defaultdict(list)
    for condition in conditions:
        name, severity = condition
        figures = _figures(view, methods, [(condition, metric) for metric in view.headlines])
        key = name if wide or count == 1 else condition
        start = [
            "" if key in blocks else text("Gaussian noise, σ" if name == SWEEP else name),
            f"{severity:g}",
        ]
        if wide:
            blocks[key].append([*start, *(cell for pair in zip(*figures, strict=True) for cell in pair)])
        else:
            for index, (method, cells) in enumerate(zip(methods, figures, strict=True)):
                blocks[key].append([*(["", ""] if index else start), text(method), *cells])
    if wide:
        header = [
            line(["", "", *(rf"\multicolumn{{2}}{{c}}{{{each}}}" for each in _titles(view.headlines))]),
            "".join(rf"\cmidrule(lr){{{first}-{first + 1}}}" for first in range(3, 11, 2)),
            line(["Corruption", "Sev.", *map(text, methods * 4)]),
        ]
    else:
        header = [line(["Corruption", "Sev.", "Method", *_titles(view.headlines)])]
    columns = "lc" + ("c" * 8 if wide else name_column(methods) + "cccc")
    caption = _caption(view, "Results by corruption and severity.", corrupted=True)
    return latex.table("robustness", caption, columns, header, list(blocks.values()))


def summary_rows(view: View, against: str | None) -> list[Row]:
    """Over the conditions that all methods have, so that their means compare."""
    kept = {CLEAN, *view.shared_corrupted()}
    rows = [
        row | {"model": row["method"]} for row in view.rows if (row["corruption"], row["severity"]) in kept
    ]
    return summarise(rows, against, view.first["official"] or None)


def _means(rows: Sequence[Row]) -> list[Row]:
    """A mean of seen and unseen corruptions together is kept only for BE, which is defined so."""
    apart = {row["corruption"].removesuffix(SEEN) + MEAN for row in rows if row["corruption"].endswith(SEEN)}
    means = [row for row in rows if row["corruption"].rpartition("/")[2] in (MEAN, UNSEEN, SEEN)]
    return [row for row in means if row["corruption"] not in apart or row["be"] is not None]


def _summary(view: View, against: str | None) -> str | None:
    rows = _means(summary_rows(view, against))
    if not rows:
        return None
    ratios = {"corruption_error": "mCE", "relative_corruption_error": "Rel. mCE", "be": "BE", "rbe": "rBE"}
    ratios = {key: name for key, name in ratios.items() if any(row[key] is not None for row in rows)}
    metrics = ["accuracy", view.kappa, "ece"] if ratios else view.headlines
    blocks = []
    for benchmark in dict.fromkeys(row["corruption"] for row in rows):
        seeds = [
            [r for r in rows if (r["model"], r["corruption"]) == (method, benchmark)]
            for method in view.methods
        ]
        columns = [
            ranked([Stat.of(each, key) for each in seeds], key in METRICS and METRICS[key].higher_is_better)
            for key in (*metrics, *ratios)
        ]
        dataset, _, kind = benchmark.rpartition("/")
        words = [word for word in (dataset, kind.partition("-")[2]) if word]
        suffix = f" ({listing(words)})" if words else ""
        blocks.append(
            [
                [text(m + suffix), str(each[0]["cells"]), *cells]
                for m, each, *cells in zip(view.methods, seeds, *columns, strict=True)
            ]
        )
    subject = "Means over severities, then over corruptions."
    subject += " Seen are those that any of the methods saw." * any(row["seen"] for row in rows)
    subject += f" mCE is relative to {against}." * ("corruption_error" in ratios)
    subject += " BE and rBE are relative to AlexNet." * ("be" in ratios)
    subject += " AlexNet loses under 0.015 to some of these corruptions, so rBE is unstable." * any(
        r["rbe_unstable"] for r in rows
    )
    header = line(["Method", "Cells", *_titles(metrics), *(text(f"{name} ↓") for name in ratios.values())])
    columns_spec = name_column(view.methods) + "c" * (1 + len(metrics) + len(ratios))
    return latex.table(
        "summary", _caption(view, subject, tested=False, corrupted=True), columns_spec, [header], blocks
    )


def _families(view: View, varying: Sequence[str]) -> list[list[str]]:
    """The groups of methods that differ in these settings, and in no other."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for method in view.methods:
        settings = view.settings(method)
        if all(key in settings for key in varying):
            rest = sorted(
                (key, str(value)) for key, value in settings.items() if key not in (*varying, "method")
            )
            kind = (
                None if "label_space" in settings else settings["method"]
            )  # diffusion methods are one class
            groups[str((kind, rest))][method] = str([settings[key] for key in varying])
    return [list(group) for group in groups.values() if len(set(group.values())) > 1]


def _ablation(view: View) -> str | None:
    if not (families := _families(view, _SWITCHES[1:])):
        return None
    columns = [(CLEAN, "accuracy"), (CLEAN, "macro_f1"), (CLEAN, "ece")]
    subject = "Ablation of the label space (Simplex: scaled CLR) and of the Transformer interaction layer."
    titles = _titles([metric for _, metric in columns])
    if sigmas := view.severities(SWEEP):
        noisy = (SWEEP, min(sigmas, key=lambda sigma: abs(sigma - 0.1)))
        columns.append((noisy, "accuracy"))
        titles.append(text("Noise Acc ↑"))
        subject += f" Noise is {condition_name(noisy)}; the other columns are on clean images."

    def switches(method: str) -> tuple[bool, bool]:
        return view.settings(method)["label_space"] == "clr", view.settings(method)["fusion"] == "transformer"

    blocks = []
    for family in (sorted(family, key=switches) for family in families):
        figures = zip(family, _figures(view, family, columns), strict=True)
        blocks.append(
            [[text(m), *("yes" if on else "no" for on in switches(m)), *cells] for m, cells in figures]
        )
    header = line(["Method", "Simplex", "Interaction", *titles])
    return latex.table(
        "ablation",
        _caption(view, subject, corrupted=any(m in view.seen_by(SWEEP) for each in families for m in each)),
        name_column(view.methods) + "c" * (2 + len(columns)),
        [header],
        blocks,
    )


def _sensitivity(view: View) -> str | None:
    keys = dict.fromkeys(
        key for method in view.methods for key in view.settings(method) if key not in _SWITCHES
    )
    blocks = []
    for key, family in [(name, each) for name in keys for each in _families(view, [name])]:
        values: dict[str, Any] = {method: view.settings(method)[key] for method in family}
        if all(isinstance(value, int | float) for value in values.values()):
            family = sorted(family, key=values.__getitem__)
        figures = zip(
            family, _figures(view, family, [(CLEAN, metric) for metric in view.headlines]), strict=True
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
    header = line(["Setting", "Value", "Method", *_titles(view.headlines)])
    caption = _caption(view, "Sensitivity to one setting at a time, on clean images.")
    return latex.table("sensitivity", caption, "ll" + name_column(view.methods) + "cccc", [header], blocks)


def _cost(view: View) -> str | None:
    measured = {
        m: rows[0] for m in view.methods if (rows := [row for row in view.of_method(m) if row["cost_setup"]])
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
        ranked([Stat(row[key] / unit) for row in measured.values()], name.endswith("↑"), digits)
        for key, name, unit, digits in columns
    ]
    setups = "; ".join(dict.fromkeys(row["cost_setup"] for row in measured.values()))
    caption = f"Cost on {setups}. Latency and FLOPs are for one image; a multiply-add is two FLOPs."
    lines = [[text(method), *row] for method, *row in zip(measured, *cells, strict=True)]
    header = line(["Method", *(text(name) for _, name, _, _ in columns)])
    return latex.table("cost", caption, name_column(list(measured)) + "r" * 5, [header], [lines])
