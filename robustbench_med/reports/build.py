"""Writes a report's folder."""

import io
from collections.abc import Sequence
from pathlib import Path

import matplotlib

from robustbench_med.errors import InputError, listing
from robustbench_med.reports import frame, latex
from robustbench_med.reports.details import details, histories
from robustbench_med.reports.figures import STYLE, figures
from robustbench_med.reports.page import page
from robustbench_med.reports.paper_tables import paper_tables
from robustbench_med.reports.view import View
from robustbench_med.runs.schema import Slot
from robustbench_med.stats.collection import collect, warn_of_gaps
from robustbench_med.storage import atomic_write

_INDEX = ".written"  # the files of the last report, so that a stale one goes and a user's own stays


def build_report(
    sources: Sequence[Path],
    out: Path,
    against: str | None = None,
    images: Sequence[Path] = (),
    only: Sequence[Slot] = (),
) -> None:
    """From run folders, of which `only` may choose some cells, or from one results.csv."""
    if missing := [path for path in sources if not path.exists()]:
        raise InputError(f"{listing(missing)} does not exist. Give run folders, or one results.csv.")
    collection = None
    if all(path.is_dir() for path in sources):
        collection = collect(sources, only=only)
        warn_of_gaps(collection)
        results = frame.from_collection(collection)
    elif len(sources) == 1:
        results = frame.from_csv(sources[0])
    else:
        raise InputError(
            "Give run folders, or one results.csv. `robustmed score --out` makes runs of predictions."
        )
    view = View(results)
    against = against or ("baseline" if "baseline" in view.methods and len(view.methods) > 1 else None)
    pooled, trained = (details(collection), histories(collection)) if collection else ({}, [])

    tables = paper_tables(view, against)
    files = {f"tables/{name}": text.encode() for name, text in tables.items()}
    files["tables.tex"] = latex.document(list(tables)).encode()
    files["results.csv"] = frame.to_csv(results)
    files["report.html"] = page(view, collection, pooled, trained, images).encode()
    with matplotlib.rc_context(STYLE):
        for name, figure in figures(view, pooled, trained):
            figure.savefig(buffer := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
            files[f"figures/{name}"] = buffer.getvalue()
    _replace(out, files, sources)


def _replace(out: Path, files: dict[str, bytes], sources: Sequence[Path]) -> None:
    index = out / _INDEX
    earlier = index.read_text(encoding="utf-8").split() if index.exists() else []
    if (out / "results.csv").resolve() == sources[0].resolve():
        raise InputError(
            f"A report from {sources[0]} would replace the fuller one beside it. Choose another --out."
        )
    if foreign := [name for name in files if name not in earlier and (out / name).exists()]:
        raise InputError(f"{out} has {listing(foreign, 3)}, which no report wrote. Choose another --out.")
    for folder in ("tables", "figures"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    for stale in (path for folder in ("tables", "figures") for path in (out / folder).iterdir()):
        if (name := stale.relative_to(out).as_posix()) in earlier and name not in files:
            stale.unlink()
    for name, content in {_INDEX: "\n".join(files).encode(), **files}.items():
        with atomic_write(out / name) as file:
            file.write(content)
