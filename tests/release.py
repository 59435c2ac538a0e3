"""Describes what a release promises. Run against a release, it writes that release's fixtures."""

import hashlib
import inspect
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from click.testing import CliRunner

import robustbench_med
from robustbench_med.cli import main


def options(command):
    """For each option of a command, how it is given."""

    def described(parameter):
        info = parameter.to_info_dict()
        default = info["default"] if isinstance(info["default"], str | int | float) else None
        return {
            "flag": info.get("is_flag", False),
            "repeats": info["multiple"] or info["nargs"] == -1,
            "required": info["required"],
            "default": default,
            "choices": list(info["type"].get("choices", ())),
        }

    return {
        parameter.opts[0] if parameter.param_type_name == "option" else "ARGUMENT": described(parameter)
        for parameter in main.get_command(None, command).params
    }


def signatures():
    """For each public function and method, its parameters' names, kinds and defaults."""
    public = {name: getattr(robustbench_med, name) for name in robustbench_med.__all__}
    public |= {f"BGDBLoss.{name}": getattr(public["BGDBLoss"], name) for name in ("forward", "terms")}
    return {
        name: [[p.name, p.kind.name, repr(p.default)] for p in inspect.signature(value).parameters.values()]
        for name, value in public.items()
        if inspect.isfunction(value) or name == "BGDBLoss"
    }


def printed_json(*args):
    result = CliRunner().invoke(main, [*map(str, args), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def json_commands(fixtures):
    """The arguments of each command that prints JSON."""
    model, run = fixtures / "format1/baseline.safetensors", fixtures / "format1/run"
    study = fixtures / "release-0.1.0/study"
    few = ["--model", model, "--device", "cpu", "--limit", 12]
    return {
        "audit": ["synthetic"],
        "evaluate": few,
        "score": [run],
        "summary": [run],
        "compare": [run],
        "gate": [run, "--baseline", run, "--max", "ece=1"],
        "explain": [*few, "--out", "maps"],
        "profile": ["--model", model, "--device", "cpu", "--rounds", 1, "--batch-size", 1],
        "study": [study / "study.toml", "--dry-run"],
        "list": [],
    }


def key_paths(value, above=""):
    """Every key of a JSON value, as `checks.kind`."""
    if isinstance(value, list):
        return {path for each in value for path in key_paths(each, above)}
    if isinstance(value, dict):
        return {path for key, v in value.items() for path in (above + key, *key_paths(v, f"{above}{key}."))}
    return set()


def pixels(name):
    """A digest of a corruption's pixels at each severity, and four sums of them with random signs."""
    rng = np.random.default_rng(0)
    patches = rng.integers(256, size=(2, 3, 8, 8)).repeat(8, 2).repeat(8, 3)
    images = torch.from_numpy((patches + rng.integers(-9, 9, patches.shape)).clip(0, 255).astype(np.uint8))
    levels = [0.05, 0.3] if name == "gaussian_sweep" else [1, 2, 3, 4, 5]
    with warnings.catch_warnings(action="ignore"):
        made = np.stack([robustbench_med.corrupt(images, name, s, seed=3, ids=["a", "b"]) for s in levels])
    sums = rng.choice([-1, 1], (4, made.size)) @ made.ravel().astype(np.int64)
    return {"digest": hashlib.sha256(made.tobytes()).hexdigest()[:16], "sums": sums.tolist()}


def one_line_each(entries):
    return "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items()) + "\n}\n"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    commands = json_commands(folder.parent)
    names = [*printed_json("list", "corruptions")["corruptions"], "gaussian_sweep"]
    files = {
        "options": {name: options(name) for name in main.list_commands(None)},
        "signatures": signatures(),
        "keys": {name: sorted(key_paths(printed_json(name, *args))) for name, args in commands.items()},
        "pixels": {name: pixels(name) for name in names},
        "figures": {name: printed_json(name, *commands[name]) for name in ("score", "summary", "compare")},
    }
    for name, entries in files.items():
        (folder / f"{name}.json").write_text(one_line_each(entries), encoding="utf-8")
