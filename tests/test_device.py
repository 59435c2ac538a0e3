"""What must hold on the device that `--device` names. On the CPU they still check a GPU's rules."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import timm
import torch
from helpers import TINY, robustmed, stored
from torch import nn
from trainings import needs_torchscript

import robustbench_med as rm
from robustbench_med.compute.devices import check_precision, full_float32
from robustbench_med.core import names
from robustbench_med.corruptions.imagenet_c import fog
from robustbench_med.corruptions.registry import CORRUPTIONS
from robustbench_med.evaluation import batches, sweep
from robustbench_med.models.foreign.graphs import load_onnx
from robustbench_med.training import loop
from robustbench_med.training.methods.registry import METHODS
from robustbench_med.training.state import State

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_sweep_with_threads_and_pools_gives_the_plain_cpus_predictions(
    checkpoint, simplex, device, monkeypatch
):
    options = {"corruption": ["shot", "jpeg", "fog"], "severity": 2, "limit": 30}
    rm.evaluate([checkpoint, simplex], device="cpu", out="plain", **options)
    monkeypatch.setattr(batches, "threads_for", lambda device: 3)
    monkeypatch.setattr(sweep, "batches_to_pool", lambda device: 3)
    rm.evaluate([checkpoint, simplex], device=str(device), batch_size=4, out="pooled", **options)
    for slot, plain in stored("plain").items():
        np.testing.assert_allclose(stored("pooled")[slot], plain, atol=1e-5 if device.type == "cpu" else 5e-3)


@pytest.mark.parametrize("side", [4, 32, 256])
def test_the_gpu_path_of_fog_agrees_with_the_cpu_path(side):
    jitter = torch.rand(3, side * side, generator=torch.Generator().manual_seed(0)) * 2 - 1
    starts = fog.coarse_grid(jitter, side, 1.7), torch.zeros(3, 1, 1)
    torch.testing.assert_close(*(fog.refined(start, jitter, side, 1.7) for start in starts))


SETTINGS = """
import torch
from robustbench_med.compute.devices import inference
b = torch.backends
operations = [b.cuda.matmul, b.mkldnn.matmul, b.mkldnn.conv, b.cudnn.conv, b.cudnn.rnn]
def state():
    return [each.fp32_precision for each in operations], b.cudnn.benchmark, b.cudnn.deterministic
with inference(torch.device("cpu"), "fp32"):
    assert not b.cudnn.allow_tf32 and not b.cuda.matmul.allow_tf32
with b.flags(fp32_precision="tf32"), inference(torch.device("cpu"), "fp32"):
    pass
assert state()[0][:3] == ["none"] * 3, state()
for setting in [
    "pass", "b.cudnn.benchmark = True", "torch.set_float32_matmul_precision('medium')",
    "b.cuda.matmul.allow_tf32 = True", "b.fp32_precision = 'tf32'", "b.fp32_precision = 'ieee'",
    "b.cudnn.conv.fp32_precision = 'ieee'", "b.cuda.matmul.fp32_precision = 'tf32'",
]:
    exec(setting)
    before = state()
    with inference(torch.device("cpu"), "fp32"):
        assert set(state()[0]) <= {"none", "ieee"} and state()[1:] == (False, True), (setting, state())
    assert state() == before, (setting, before, state())
"""


@pytest.mark.slow
def test_float32_is_whole_whatever_the_process_has_set_and_the_settings_come_back():
    done = subprocess.run([sys.executable, "-c", SETTINGS], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_products_and_convolutions_keep_every_bit(device):
    ones = torch.full((8, 256, 8, 8), 1 + 2**-14, device=device)  # TF32 would make each 1
    with full_float32():
        product = ones.view(256, -1).T @ torch.ones(256, 256, device=device)
        convolved = nn.functional.conv2d(ones, torch.ones(256, 256, 1, 1, device=device))
    assert (product == 256 + 2**-6).all()
    assert (convolved == 256 + 2**-6).all()


def test_emulated_bf16_is_refused(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda including_emulation=True: including_emulation)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda device: "T4")
    with pytest.raises(rm.InputError, match="T4 has no bf16"):
        check_precision("bf16", torch.device("cuda"))


@pytest.fixture
def network():
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=3).eval()


def nll_of(model, folders, **options):
    options |= {"mean": [0.5] * 3, "std": [0.5] * 3, "accept_class_order": True}  # the networks are random
    return rm.evaluate(model, folders, size=64, limit=16, **options).nll[0]


@needs_torchscript
def test_frozen_torchscript_is_loaded_onto_the_device(network, folders, device, monkeypatch):
    torch.jit.freeze(torch.jit.script(network)).save("frozen.pt")
    load, places = torch.jit.load, []
    monkeypatch.setattr(
        torch.jit, "load", lambda path, map_location: places.append(map_location) or load(path, map_location)
    )
    assert nll_of("frozen.pt", folders, device=str(device)) == pytest.approx(
        nll_of(network, folders, device="cpu"), abs=1e-4
    )
    assert places == [device]


def test_a_hub_model_saved_in_bf16_computes_as_asked(network, folders, device):
    with pytest.warns(rm.RobustmedWarning, match="computes in that, not in float32"):
        nll_of(network.bfloat16(), folders, device="cpu")
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=3)
    model = transformers.ResNetForImageClassification(config).bfloat16()
    model.save_pretrained("hub")
    expected = nll_of(model.float(), folders, device="cpu")
    assert nll_of("hub", folders, device=str(device)) == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("has_cuda", [True, False])
def test_onnx_runtime_gets_the_device_and_no_tf32_or_says_that_it_is_on_the_cpu(has_cuda, monkeypatch):
    asked, entry = [], SimpleNamespace(name="x", type="tensor(float)", shape=[None, 3, 8, 8])
    present = ["CUDAExecutionProvider", "CPUExecutionProvider"][not has_cuda :]
    session = SimpleNamespace(
        get_inputs=lambda: [entry],
        get_outputs=lambda: [entry],
        get_providers=lambda: present,
        get_modelmeta=lambda: SimpleNamespace(custom_metadata_map={}),
    )
    runtime = SimpleNamespace(
        get_available_providers=lambda: present,
        SessionOptions=mock.Mock,
        InferenceSession=lambda path, options, providers: asked.append(providers) or session,
    )
    monkeypatch.setitem(sys.modules, "onnxruntime", runtime)
    Path("m.onnx").touch()
    on_gpu, on_cpu = (load_onnx(Path("m.onnx"), torch.device(name)) for name in ("cuda:1", "cpu"))
    assert (on_gpu.computes_on, on_cpu.computes_on) == (None if has_cuda else "cpu", None)
    assert asked[1] == ["CPUExecutionProvider"]
    if has_cuda:
        assert asked[0][0][1].items() >= {"device_id": 1, "use_tf32": 0}.items()


def test_a_model_that_needs_contiguous_inputs_gets_them(folders, device):
    class Viewing(nn.Module):
        def forward(self, inputs):
            return inputs.view(len(inputs), -1)[:, ::4096]

    assert nll_of(Viewing(), folders, device=str(device)) > 0


def test_a_large_state_is_not_saved_after_every_short_epoch(folders, device, monkeypatch):
    saves = []
    monkeypatch.setattr(State, "save", lambda self, path: saves.append(self.step))
    for small in (1e9, -1e9):
        monkeypatch.setattr(loop, "_SMALL_STATE", small)
        robustmed("train", *TINY, "--data", folders, "--epochs", 2, f"--out={small:g}", "--device", device)
    assert len(saves) == 2


def test_the_names_without_torch_are_the_registries():
    published = {name for name, corruption in CORRUPTIONS.items() if corruption.published}
    assert set(names.benchmark_corruptions()) == published
    assert set(names.METHODS) == set(METHODS)


@pytest.mark.parametrize(
    ("args", "suggestion"),
    [
        ("evaluate --model m --corruption shoot", "shot"),
        ("corrupt a.png --out b.png --corruption dermamnist/defocos", "dermamnist/defocus"),
        ("train simplx --data d --out m", "simplex"),
        ("study methods.toml --dry-run", "simplex"),
        ("study corruptions.toml", "motion"),
    ],
)
@pytest.mark.slow
def test_a_mistyped_name_is_refused_before_torch_is_loaded(args, suggestion):
    Path("methods.toml").write_text("[methods.simplx]")
    Path("corruptions.toml").write_text('[methods.simplex]\n[evaluate]\ncorruptions = ["moton"]')
    command = [sys.executable, "-X", "importtime", "-m", "robustbench_med", *args.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "click" in imported, "torch" in imported) == (2, True, False)
    assert f"Did you mean '{suggestion}'" in done.stderr


@needs_torchscript
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_frozen_module_computes_in_the_type_of_its_constants(network, folders, dtype):
    expected = nll_of(network.to(dtype), folders, device="cpu")
    frozen = torch.jit.freeze(torch.jit.script(network))
    assert nll_of(frozen, folders, device="cpu") == pytest.approx(expected, abs=0.01)
