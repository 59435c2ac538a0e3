"""An invented melanoma screen for docs/your-release.md: photographs, an ONNX network, and its int8 copy.

A melanoma is redder than a naevus. A quarter of the benign lesions are mimics: as red, but less blue.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_static
from PIL import Image

SIDE = 32


def photograph(folder, splits, seed, redder=0.0):
    """Write a label table and one or two photographs of each lesion, of which a patient has two.

    Args:
        splits: the number of lesions in each.
        redder: the camera's cast, in standard deviations of a lesion's redness.

    Returns:
        The table, and its images as the network takes them: N×3×H×W, normalised.
    """
    rng, count = np.random.default_rng(seed), sum(splits.values())
    is_melanoma = rng.random(count) < 0.4
    is_mimic = ~is_melanoma & (rng.random(count) < 0.25)
    redness = rng.normal(2.8 * (is_melanoma | is_mimic) + redder)
    lesions = pd.DataFrame(
        {
            "lesion": [f"{folder}-l{number}" for number in range(count)],
            "patient": [f"{folder}-p{number // 2}" for number in range(count)],
            "sex": rng.choice(["female", "male"], count // 2).repeat(2),
            "label": np.where(is_melanoma, "melanoma", "benign"),
            "split": np.repeat(list(splits), list(splits.values())),
        }
    )
    shown = np.arange(count).repeat(rng.integers(1, 3, count))
    table = lesions.iloc[shown].assign(image=[f"{folder}-{number}.png" for number in range(len(shown))])
    red = 0.56 + 0.025 * rng.normal(redness[shown], 0.6)
    colours = np.stack([red, np.full_like(red, 0.5), np.where(is_mimic[shown], 0.2, 0.45)], axis=1)
    pixels = rng.normal(colours[:, None, None], 0.03, (len(shown), SIDE, SIDE, 3))
    pixels = (255 * pixels).round().astype(np.uint8)
    Path(folder).mkdir()
    for name, image in zip(table.image, pixels, strict=True):
        Image.fromarray(image).save(Path(folder, name), compress_level=0)
    table.drop(columns=[] if len(splits) > 1 else "split").to_csv(Path(folder, "labels.csv"), index=False)
    inputs = (pixels.transpose(0, 3, 1, 2).astype(np.float32) / 255 - 0.5) / 0.25
    return table.reset_index(drop=True), inputs


def export(path):
    """One filter finds red, and one the lack of blue, which speaks against melanoma."""
    filters = np.zeros((2, 3, 3, 3), np.float32)
    filters[0, 0], filters[1, 2] = 1 / 9, -1 / 9
    weights = {"filters": filters, "head": np.float32([[0, 20], [0, -12]]), "bias": np.float32([0, -6.1])}
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["image", "filters"], ["filtered"]),
            helper.make_node("Relu", ["filtered"], ["maps"]),
            helper.make_node("GlobalAveragePool", ["maps"], ["pooled"]),
            helper.make_node("Flatten", ["pooled"], ["features"]),
            helper.make_node("Gemm", ["features", "head", "bias"], ["logits"]),
        ],
        "screen",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["n", 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["n", 2])],
        [numpy_helper.from_array(values, name) for name, values in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)


def quantise(source, path, examples):
    """Have ONNX Runtime make all but the head int8, for the range of values that the examples have."""
    batches = iter([{"image": examples}])
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    quantize_static(source, path, reader, op_types_to_quantize=["Conv", "GlobalAveragePool"])


def lesion_risks(path, table, inputs):
    """Each lesion's row of the table with its `risk`, computed without robustmed."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (logits,) = session.run(None, {"image": inputs})
    by_lesion = table.assign(risk=1 / (1 + np.exp(logits[:, 0] - logits[:, 1].astype(float)))).groupby(
        "lesion"
    )
    return by_lesion.first().assign(risk=by_lesion.risk.mean())
