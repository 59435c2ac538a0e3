"""Reads the file of --prompts: TOML, each class with a list of sentences."""

from collections import Counter
from pathlib import Path
from typing import Any

from robustbench_med.core.classes import MAX_CLASSES, sorted_classes
from robustbench_med.core.errors import InputError
from robustbench_med.core.storage import read_toml

Prompts = dict[str, list[str]]
MAX_SENTENCES = 100_000  # in all
_FORM = 'Give each class a line such as: "basal cell carcinoma" = ["a photo of a basal cell carcinoma"]'


def read_prompts(path: Path) -> Prompts:
    """Each class's sentences, with the classes in alphabetical order. One sentence needs no list."""
    table = read_toml(path)
    if not table:
        raise InputError(f"{path} names no class. {_FORM}")
    names = [name.strip() for name in table]
    if not all(names):
        raise InputError(f"A class in {path} has no name. {_FORM}")
    if repeated := [name for name, count in Counter(map(str.casefold, names)).items() if count > 1]:
        raise InputError(f"{path} has the class '{repeated[0]}' twice. Put its sentences in one list.")
    prompts = {name.strip(): _sentences(value, name, path) for name, value in table.items()}
    if len(prompts) > MAX_CLASSES or sum(map(len, prompts.values())) > MAX_SENTENCES:
        raise InputError(
            f"{path} is too long: it may have {MAX_CLASSES:,} classes and {MAX_SENTENCES:,} sentences."
        )
    return {name: prompts[name] for name in sorted_classes(prompts)}


def _sentences(value: object, name: str, path: Path) -> list[str]:
    if isinstance(value, dict):
        raise InputError(
            f"In {path}, '{name}' is a table. Remove any [heading], and quote a name with a dot. {_FORM}"
        )
    sentences: list[Any] = value if isinstance(value, list) else [value]
    if not sentences or not all(isinstance(sentence, str) and sentence.strip() for sentence in sentences):
        raise InputError(f"In {path}, '{name}' needs one or more sentences, none of them empty. {_FORM}")
    return [sentence.strip() for sentence in sentences]
