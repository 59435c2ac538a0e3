"""What holds for every acquisition fault. test_fault_physics.py has what holds for each one."""

import numpy as np
import pytest
import torch
from fake_cuda import CUDA, fake_cuda
from fault_pictures import apply, draws_of, flat, head, rms, tissue
from helpers import ROOT

from robustbench_med.compute.devices import to_device
from robustbench_med.corruptions.acquisition.fault import FAULTS

BUILT_IN = [name for name, fault in FAULTS.items() if fault.code is None]


def pictures_for(name, height=45, width=62):
    """Three pictures that are neither square nor alike, on the fault's own scale."""
    if not FAULTS[name].in_hounsfield:
        return tissue(height, width).clone()
    return head(height, width) * (1500 + 1000 * tissue(height, width)[:, :1]) - 1000


def levels_for(name):
    """The fault's five levels, for those pictures. Few pixels need few views, so streaks take higher ones."""
    return [level * (4 if name == "ct/sparse_views" else 1) for level in FAULTS[name].levels]


def damage(name, images, level, **options):
    return apply(name, images, level, **options) - images


@pytest.mark.parametrize("name", BUILT_IN)
class TestEveryFault:
    def test_its_levels_rise_from_the_harmless_one(self, name):
        fault = FAULTS[name]
        assert len(fault.levels) == 5
        assert np.all(np.diff([fault.harmless, *fault.levels]) > 0)
        assert fault.levels[-1] <= fault.highest

    def test_the_manual_has_its_unit_and_levels(self, name):
        fault = FAULTS[name]
        row = f"| `{name}` | {fault.unit} | {', '.join(f'{level:g}' for level in fault.levels)} |"
        assert row in (ROOT / "docs/faults.md").read_text(encoding="utf-8")

    def test_the_harmless_level_changes_nothing(self, name):
        images = pictures_for(name)
        assert torch.equal(apply(name, images, FAULTS[name].harmless), images)

    def test_there_is_no_jump_above_the_harmless_level(self, name):
        fault, images = FAULTS[name], pictures_for(name)
        barely = fault.harmless + (fault.levels[0] - fault.harmless) / 1000
        assert rms(damage(name, images, barely)) < rms(damage(name, images, levels_for(name)[-1])) / 500

    def test_the_damage_grows_with_the_level(self, name, device):
        levels = np.array(levels_for(name))
        between = (levels[1:] + levels[:-1]) / 2
        images = pictures_for(name).to(device)
        damages = [rms(damage(name, images, float(level)).cpu()) for level in sorted([*levels, *between])]
        assert np.all(np.diff([0, *damages]) > 0), damages

    def test_neighbouring_levels_share_their_draws(self, name):
        images, level = pictures_for(name), levels_for(name)[-1]
        lower, higher = damage(name, images, level * 0.999), damage(name, images, level)
        assert 0 < rms(higher - lower) < 0.1 * rms(higher)

    def test_the_batch_changes_nothing(self, name, device):
        images, level = pictures_for(name).to(device), FAULTS[name].levels[3]
        together = apply(name, images, level, ids=["a", "b", "c"])
        for image, image_id, expected in zip(images, "abc", together, strict=True):
            assert torch.equal(apply(name, image[None], level, ids=[image_id])[0], expected)

    def test_it_gives_new_images_and_leaves_its_input_alone(self, name):
        images = pictures_for(name)
        for level in (FAULTS[name].harmless, FAULTS[name].levels[-1]):
            result = apply(name, images, level)
            assert (result.shape, result.dtype) == (images.shape, torch.float32)
            result.zero_()
            assert torch.equal(images, pictures_for(name))

    @pytest.mark.parametrize("shape", [(1, 1), (2, 7), (28, 28)])
    def test_it_is_finite_on_odd_images_at_any_level(self, name, shape):
        fault = FAULTS[name]
        far_outside_the_window = 200 * tissue(*shape)[:1] - 130
        images = torch.cat([flat(0, 1, 3, *shape), flat(1, 1, 3, *shape), far_outside_the_window])
        if not fault.needs_colour:
            images = images[:, :1] * (500 if fault.in_hounsfield else 1)
        for level in (fault.harmless + 1e-9, fault.highest):
            result = apply(name, images, level)
            assert result.shape == images.shape
            assert result.isfinite().all()

    @pytest.mark.filterwarnings("ignore")
    def test_on_a_gpu_it_never_waits_and_launches_nothing_for_each_image(self, name):
        fault = FAULTS[name]

        def work(count):
            images = to_device(np.zeros((count, 3, 20, 24), np.float32), CUDA)
            assert apply(name, images, fault.levels[-1]).device == CUDA
            if fault.move_mask:
                masks = to_device(np.zeros((count, 1, 20, 24), np.uint8), CUDA)
                assert fault.move_mask(masks, fault.levels[-1], draws_of(masks)).device == CUDA

        with fake_cuda() as gpu:
            (few, waits), (many, more_waits) = (
                gpu.count(lambda count=count: work(count)) for count in (2, 6)
            )
        assert waits == more_waits == 0
        assert 0 < few == many


@pytest.mark.parametrize("name", [name for name in BUILT_IN if not FAULTS[name].needs_colour])
def test_a_grey_image_gets_the_same_fault_in_one_channel_as_in_three(name):
    grey, level = pictures_for(name)[:, :1], FAULTS[name].levels[3]
    in_three = apply(name, grey.repeat(1, 3, 1, 1), level)
    torch.testing.assert_close(in_three, apply(name, grey, level).expand_as(in_three))


@pytest.mark.parametrize(
    "name",
    [
        *("camera/defocus", "camera/shake", "camera/vignetting", "camera/haze", "camera/rotation"),
        *("xray/scatter", "xray/grid", "mri/bias_field", "ultrasound/attenuation", "ultrasound/shadow"),
    ],
)
def test_lengths_are_shares_of_the_side_whatever_the_file_size(name):
    def halved(images):
        return torch.nn.functional.avg_pool2d(images, 2)

    large, level = tissue(320, 400)[:1, :1], FAULTS[name].levels[-1]
    of_large, of_small = halved(damage(name, large, level)), damage(name, halved(large), level)
    assert rms(of_large - of_small) < 0.15 * rms(of_small)


@pytest.mark.parametrize(
    "name", ["camera/defocus", "camera/shake", "camera/resolution", "camera/rotation", "xray/window"]
)
def test_what_lies_outside_the_window_is_not_clipped(name):
    images, level = pictures_for(name), FAULTS[name].levels[2]
    torch.testing.assert_close(apply(name, images + 3, level) - 3, apply(name, images, level))
