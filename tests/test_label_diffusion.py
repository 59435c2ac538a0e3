import math

import numpy as np
import pytest
import torch

from robustbench_med.models.classifier import Batch
from robustbench_med.models.diffusion.classifier import DiffusionClassifier, DiffusionNetwork, Sampling
from robustbench_med.models.diffusion.denoisers import Conditioning
from robustbench_med.models.diffusion.dual_stream import Encoding, crop_patches, pick_patches
from robustbench_med.models.diffusion.head import DiffusionHead, HeadSpec, guidance_map
from robustbench_med.models.diffusion.label_diffusion import (
    ALPHA_BAR,
    LabelSpace,
    add_noise,
    sample,
    sampling_times,
)
from robustbench_med.training.loop import rate_factor


def space(classes, clr=True):
    return LabelSpace(classes, clr, scale=1.5, smoothing=1e-3)


def head_of(label_space, fusion="static", denoiser="paper"):
    torch.manual_seed(0)
    spec = HeadSpec(
        label_space=label_space, fusion=fusion, scale=1.5, smoothing=1e-3, fusion_width=16, denoiser_width=48
    )
    return DiffusionHead(spec.model_copy(update={"denoiser": denoiser}), 3, (4, 4), 2)


def synthetic_features(count):
    """Encodings, and the true posterior of their labels."""
    features = torch.randn(count, 4)
    logits = 1.5 * features[:, :3]
    rough = logits / 2 + 0.3  # a prior that is informative but not the answer
    return Encoding(rough, rough, features, features[:, None].expand(-1, 2, -1)), logits.softmax(1)


def test_clr_targets_and_their_round_trip():
    target = space(7).target(torch.tensor([2]))[0]
    assert target.tolist() == pytest.approx([-0.433] * 2 + [2.600] + [-0.433] * 4, abs=5e-4)
    smoothed = np.eye(7)[2] * 0.999 + 0.001 / 7
    assert target.numpy() == pytest.approx((np.log(smoothed) - np.log(smoothed).mean()) / (1.5 * math.log(7)))
    for each in (space(7), space(7, clr=False)):
        assert each.probabilities(each.target(torch.tensor([2])))[0].numpy() == pytest.approx(
            smoothed, rel=1e-4
        )


@pytest.mark.parametrize("time", [0, 200, 999])
def test_the_forward_process_has_the_moments_of_its_chain(time):
    mean, variance = 2.6, 0.0
    for beta in np.linspace(1e-4, 0.02, 1000)[: time + 1]:
        mean, variance = mean * math.sqrt(1 - beta), variance * (1 - beta) + beta
    noise = torch.randn(200_000, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    z = add_noise(torch.tensor(2.6), noise, torch.tensor(ALPHA_BAR[time]))
    assert z.mean().item() == pytest.approx(mean, abs=0.01)
    assert z.var().item() == pytest.approx(variance, rel=0.01)


def test_sampling_times_start_at_the_last_and_never_repeat():
    assert sampling_times(1000) == list(range(999, -1, -1))
    for steps in (1, 2, 10, 333):
        times = sampling_times(steps)
        assert (times[0], len(set(times))) == (999, steps)


@pytest.mark.parametrize("clr", [True, False])
@pytest.mark.parametrize(
    ("steps", "fields", "error"), [(10, 1, 0.04), (1000, 1000, 0.03)], ids=["ddim", "ddpm"]
)
@pytest.mark.parametrize("truth", [(0, 1, 0), (0.6, 0.3, 0.1)])
def test_an_exact_denoiser_gives_the_labels_distribution(clr, steps, fields, error, truth):
    labels = space(3, clr)
    vertices = labels.target(torch.arange(3)).double()

    def exact(z, time):
        signal, noise = math.sqrt(ALPHA_BAR[time]), math.sqrt(1 - ALPHA_BAR[time])
        distances = torch.cdist(z, signal * vertices) ** 2
        posterior = (torch.tensor(truth).log() - distances / (2 * noise**2)).softmax(1)
        return (z - signal * posterior @ vertices) / noise

    noise = torch.randn(fields, 2000, 3, generator=torch.Generator().manual_seed(0)).double()
    draws = sample(exact, noise, steps, labels.bounds)
    assert labels.probabilities(draws).mean(0).tolist() == pytest.approx(truth, abs=error)
    if max(truth) == 1:
        torch.testing.assert_close(draws, vertices[1].expand_as(draws))


def read_out(head, encoding, **sampling):
    classifier = DiffusionClassifier(
        DiffusionNetwork(None, head.eval()), None, list("abc"), Sampling(**sampling)
    )
    ids = list(map(str, range(len(encoding.global_prior))))
    return classifier.read_out(encoding, Batch(None, ids)).probabilities


@pytest.mark.parametrize("label_space", ["clr", "one-hot"])
@pytest.mark.parametrize("time", [5, 300, 999])
def test_an_untrained_anchored_denoiser_is_the_exact_one(label_space, time):
    head = head_of(label_space, denoiser="anchored")
    encoding, z = synthetic_features(5)[0], torch.randn(5, 4, 3)
    given = Conditioning(encoding.global_prior, guidance_map(encoding, 4), head.fusion(encoding).features)
    noise, posterior = head.denoiser(z, torch.full((1, 1), time), given)
    signal, spread = math.sqrt(ALPHA_BAR[time]), math.sqrt(1 - ALPHA_BAR[time])
    targets = head.space.target(torch.arange(3)).double()
    likelihood = torch.distributions.Normal(signal * targets, spread).log_prob(z[:, :, None].double()).sum(3)
    expected = (encoding.global_prior[:, None] + likelihood).softmax(2)
    torch.testing.assert_close(posterior.double(), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        noise.double(), (z - signal * expected @ targets) / spread, atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize("label_space", ["clr", "one-hot"])
@pytest.mark.parametrize("sampling", [{}, {"draws": 35}, {"sampler": "ddpm", "steps": 50}], ids=str)
def test_sampling_costs_an_anchored_head_little_of_its_encoders_nll(label_space, sampling):
    head = head_of(label_space, denoiser="anchored")
    encoding = synthetic_features(300)[0]
    encoding = encoding._replace(global_prior=4 * encoding.global_prior)  # with rare classes
    own = read_out(head, encoding, readout="encoder")
    divergence = (own * (own / read_out(head, encoding, **sampling)).log()).sum(1).mean()
    assert 0 < divergence < 0.005


@pytest.mark.slow
@pytest.mark.parametrize(("denoiser", "share"), [("paper", 0), ("anchored", 0), ("anchored", 0.5)])
@pytest.mark.parametrize("label_space", ["clr", "one-hot"])
def test_the_mean_readout_finds_a_known_posterior(label_space, denoiser, share):
    head, steps = head_of(label_space, denoiser=denoiser), 1000
    optimiser = torch.optim.AdamW(head.parameters())
    for step in range(steps):
        encoding, posterior = synthetic_features(64)
        optimiser.param_groups[0]["lr"] = 5e-3 * rate_factor(step, steps, 0.1)
        optimiser.zero_grad()
        head.loss(
            encoding, torch.multinomial(posterior, 1)[:, 0], alpha=0, gamma=1, anchor_share=share
        ).backward()
        optimiser.step()
    encoding, posterior = synthetic_features(200)
    estimate = read_out(head, encoding, draws=400)
    posterior = torch.lerp(posterior, encoding.global_prior.softmax(1), share)
    distance = (estimate - posterior).abs().sum(1).mean().item() / 2
    print(f"mean total variation, {label_space}, {denoiser} {share}: {distance:.3f}")
    assert distance < (0.06 if denoiser == "paper" else 0.03)


def test_the_focal_weight_scales_the_error_but_does_not_train_the_prior():
    head = head_of("clr", "transformer").eval()
    encoding, label = synthetic_features(1)[0], torch.tensor([1])

    def loss(alpha, gamma):
        torch.manual_seed(1)
        value = head.loss(encoding, label, alpha, gamma)
        return value.item(), torch.autograd.grad(value, head.fusion.prior.weight)[0]

    right = head.fusion(encoding).prior.softmax(1)[0, 1].item()
    (plain, plain_gradient), (focal, focal_gradient) = loss(0, 1), loss(10, 2)
    assert (focal + math.log(right)) / (plain + math.log(right)) == pytest.approx(
        1 + 10 * (1 - right) ** 2, rel=1e-4
    )
    torch.testing.assert_close(focal_gradient, plain_gradient)


def test_the_guidance_map_runs_from_the_global_prior_to_the_local():
    encoding = Encoding(torch.zeros(1, 1), torch.ones(1, 1), None, torch.zeros(1, 3, 1))
    assert guidance_map(encoding, 11).flatten().tolist() == [0, 0.5, 1, 0.5, 0, 0.5, 1, 0.5, 0, 0, 0.5]


def test_patches_are_the_peaks_of_the_map_best_first():
    saliency = torch.zeros(2, 1, 7, 7)
    saliency[0, 0, 1, 5], saliency[0, 0, 4, 2], saliency[1, 0, 3, 3] = 1, 0.8, 5
    corners = pick_patches(saliency, 2, 32, 224)
    assert corners[0].tolist() == [[32, 160], [128, 64]]
    assert corners[1, 0].tolist() == [96, 96]
    images = torch.rand(2, 3, 224, 224)
    assert torch.equal(crop_patches(images, corners, 32)[0, 1], images[0, :, 128:160, 64:96])


@pytest.mark.parametrize("cells", [1, 2, 7])
def test_a_flat_or_tiny_map_still_gives_different_patches(cells):
    corners = pick_patches(torch.ones(1, 3, cells, cells), 6, 7, 28)[0]
    assert len(corners.unique(dim=0)) == 6
    assert ((corners >= 0) & (corners <= 21)).all()
