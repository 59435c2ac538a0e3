import numpy as np
import pandas as pd
import pytest
import torch
from helpers import dataset, results
from torch import nn

import robustbench_med
from robustbench_med import InputError, RobustmedWarning, corrupt, evaluate, load_model, score

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")


def small_module(*last, channels=3, outputs=3):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Dropout(), nn.Linear(16 * channels, outputs), *last
    )


def test_every_public_name_resolves():
    assert all(getattr(robustbench_med, name) for name in robustbench_med.__all__)


def test_the_table_is_the_commands_json(checkpoint):
    table = evaluate(checkpoint, corruption="shot", severity=[1, 3], sigma=0.1)
    rows = results(
        "evaluate", "--model", checkpoint, "--corruption", "shot", "--severity", "1,3", "--sigma", 0.1
    )
    pd.testing.assert_frame_equal(table, pd.DataFrame(rows))


def test_the_pieces_add_up_to_a_sweep(checkpoint, folders):
    data, model = dataset(folders, size=64), load_model(checkpoint)
    rows = data.rows("test")
    images = corrupt(torch.from_numpy(data.images(rows)), "shot", 1, seed=3, ids=[data.ids[r] for r in rows])
    by_hand = score(model.predict(images), data.labels[rows], classes=model.classes)
    swept = evaluate(checkpoint, corruption="shot", severity=1, seed=3, device="cpu").iloc[1]
    assert swept[list(by_hand)].to_dict() == pytest.approx(by_hand, abs=1e-5)


def test_predict_takes_grey_and_oblong_images(checkpoint):
    model = load_model(checkpoint)
    grey = torch.randint(256, (2, 1, 90, 120), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(model.predict(grey), model.predict(grey[..., 15:105].repeat(1, 3, 1, 1)))
    with pytest.raises(InputError, match="uint8"):
        model.predict(grey / 255)


def test_a_module_gives_what_a_plain_loop_gives(folders):
    module, data = small_module(), dataset(folders)
    table = evaluate(module, folders, size=32, split="all", mean=[0.5] * 3, std=[0.25] * 3)
    assert module.training
    with torch.no_grad():
        logits = module.eval()((torch.tensor(data.pixels) / 255 - 0.5) / 0.25)
    assert table.nll[0] == pytest.approx(
        nn.functional.cross_entropy(logits, torch.tensor(data.labels)).item()
    )


@pytest.mark.parametrize("last", [nn.Softmax(1), nn.LogSoftmax(1)])
def test_softmax_is_never_applied_twice(folders, last):
    expected = evaluate(small_module(), folders, size=32).nll[0]
    assert evaluate(small_module(last), folders, size=32).nll[0] == pytest.approx(expected)


def test_a_modules_classes_can_be_in_any_order(folders):
    reverse = nn.Linear(3, 3, bias=False)
    reverse.weight.data = torch.eye(3).flip(0)
    table = evaluate(small_module(reverse), folders, size=32, classes=["severe", "mild", "healthy"])
    expected = evaluate(small_module(), folders, size=32)
    pd.testing.assert_frame_equal(table, expected)


def test_a_one_channel_module_needs_one_mean(folders):
    with pytest.raises(InputError, match="for one channel try: --mean"):
        evaluate(small_module(channels=1), folders, size=32)
    assert np.isfinite(evaluate(small_module(channels=1), folders, size=32, mean=[0.5], std=[0.5]).nll[0])


def test_a_module_with_other_classes_is_refused(folders):
    with pytest.raises(InputError, match="Class mismatch"):
        evaluate(small_module(outputs=5), folders, size=32)


def test_what_is_assumed_of_a_module_is_said(folders):
    with pytest.warns(RobustmedWarning) as caught:
        evaluate(small_module(), folders, size=32)
    said = " ".join(str(warning.message) for warning in caught)
    assert "input_size 32; mean 0.485" in said
    assert "may have been trained on" in said


def test_a_module_whose_code_changed_is_not_reused(folders):
    evaluate(small_module(), folders, size=32, out="run")
    evaluate(small_module(), folders, size=32, out="run")
    with pytest.raises(InputError, match="other weights"):
        evaluate(small_module(nn.Tanh()), folders, size=32, out="run")


def test_several_modules_are_named_by_a_dict_and_never_mixed_up(folders):
    modules = {"plain": small_module(), "squashed": small_module(nn.Tanh())}
    table = evaluate(modules, folders, size=32)
    assert table.model.tolist() == list(modules)
    assert table.nll.tolist() == [evaluate(module, folders, size=32).nll[0] for module in modules.values()]
    with pytest.raises(InputError, match="Several models are called Sequential"):
        evaluate(list(modules.values()), folders, size=32)


def test_a_loaded_model_is_evaluated_with_the_weights_that_it_has_now(checkpoint):
    model = load_model(checkpoint)
    before = evaluate(model, out="run").nll[0]
    model.network.fc.weight.data /= 2
    assert evaluate(model).nll[0] != before
    with pytest.raises(InputError, match="other weights"):
        evaluate(model, out="run")


def test_train_makes_the_commands_checkpoint(checkpoint, folders):
    keys = {"pretrained": False, "batch_size": 16, "learning_rate": 0.003}
    before = checkpoint.stat().st_mtime_ns
    options = {"backbone": "test_resnet", "size": 64, "epochs": 6, "set": keys}
    assert robustbench_med.train("baseline", folders, out=checkpoint, **options).stat().st_mtime_ns == before
    with pytest.raises(InputError, match="not this training's checkpoint"):
        robustbench_med.train("baseline", folders, out=checkpoint, seed=1, **options)
    with pytest.raises(InputError, match="Did you mean 'split_seed'"):
        robustbench_med.train("baseline", folders, out="new", splitseed=1)
