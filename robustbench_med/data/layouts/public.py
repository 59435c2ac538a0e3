"""Public datasets in the layouts in which they are downloaded."""

from dataclasses import replace
from pathlib import Path

from robustbench_med.data.layouts import label_table
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables.columns import read_keyed, stated_name

_HAM10000_TABLES = ("HAM10000_metadata.csv", "HAM10000_metadata.tab", "HAM10000_metadata")


def read_ham10000(spec: Reading) -> Source | None:
    """HAM10000_metadata with its images anywhere below, from Kaggle or Dataverse."""
    table = _table(spec, _HAM10000_TABLES)
    return replace(label_table.read_file(table, spec), name="HAM10000") if table else None


def read_aptos2019(spec: Reading) -> Source | None:
    """train.csv (id_code, diagnosis) and train_images/, with five ordinal grades."""
    table = _table(spec, ("train.csv",))
    if table is None or not {"id_code", "diagnosis"} <= set(read_keyed(table, spec).columns):
        return None
    folder = table.with_name("train_images")
    if spec.images is None and folder.is_dir():
        spec = spec.model_copy(update={"images": str(folder)})
    source = label_table.read_file(table, spec)
    if stated_name(spec, "label_column") not in ("", "diagnosis"):
        return source
    return replace(source, name="APTOS2019", classes=tuple("01234"), ordinal=True)


def _table(spec: Reading, names: tuple[str, ...]) -> Path | None:
    """The file of one of these names that the location is, or holds."""
    location = Path(spec.location).resolve()
    candidates = [location, *(location / name for name in names)]
    return next((path for path in candidates if path.name in names and path.is_file()), None)
