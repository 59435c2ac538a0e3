"""Each acquisition fault against another implementation of it, or else against its physics."""

import math

import numpy as np
import pytest
import torch
from fault_pictures import apply, draws_of, flat, head, rms, tissue
from scipy import ndimage, stats
from skimage import color, transform
from torch.nn import functional

from robustbench_med.corruptions.acquisition.fault import FAULTS
from robustbench_med.corruptions.acquisition.physics.chance import draw_between, draw_sign
from robustbench_med.corruptions.acquisition.physics.light import to_linear_light
from robustbench_med.corruptions.acquisition.physics.optics import wide_blur
from robustbench_med.corruptions.acquisition.physics.photons import with_photon_noise
from robustbench_med.corruptions.acquisition.physics.tomography import scanner
from robustbench_med.corruptions.fault_step import FaultStep

CPU = torch.device("cpu")


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def as_picture(images):
    return images[0].permute(1, 2, 0).double().numpy()


class TestPhotons:
    NORMAL = torch.from_numpy(stats.norm.ppf((np.arange(50_000) + 0.5) / 50_000)).float()

    @pytest.mark.parametrize("mean", [0.01, 0.5, 1.99, 2, 3, 10, 1e4])
    def test_counts_have_poissons_mean_and_variance(self, mean):
        counts = with_photon_noise(torch.full_like(self.NORMAL, mean / 100), 0.01, self.NORMAL).double() * 100
        assert counts.min() >= 0
        assert float(counts.mean()) == pytest.approx(mean, rel=0.015)
        assert float(counts.var()) == pytest.approx(mean, rel=0.03)

    @pytest.mark.parametrize("mean", [0, 0.3, 1.5, 2, 7, 300])
    def test_counts_are_poissons_quantiles(self, mean):
        normal = self.NORMAL[50:-50:50]
        counts = with_photon_noise(torch.full_like(normal, mean), 1, normal)
        exact = stats.poisson.ppf(stats.norm.cdf(normal), mean)
        close(counts, exact, 0 if mean < 2 else 1)  # from two photons, counts are not rounded
        assert np.mean(counts.round().numpy() == exact) > 0.97


class TestCamera:
    @pytest.mark.parametrize(("name", "gain"), [("camera/underexposure", 0.5), ("camera/overexposure", 2)])
    def test_a_stop_halves_or_doubles_the_light(self, name, gain):
        images = tissue() * 0.7
        images = images * torch.linspace(0, 0.95, images.shape[3])  # down into sRGB's straight part
        close(color.rgb2xyz(as_picture(apply(name, images, 1))), gain * color.rgb2xyz(as_picture(images)))

    def test_highlights_burn_out(self):
        close(apply("camera/overexposure", flat(0.8), 1), 1)

    def test_white_balance_parts_red_from_blue_either_way(self):
        grey = flat(0.5, 12, 3, 1, 1)
        stops = torch.log2(to_linear_light(apply("camera/white_balance", grey, 1)) / to_linear_light(grey))
        casts = {tuple(row) for row in stops.flatten(1).round(decimals=3).tolist()}
        assert casts == {(0.5, 0, -0.5), (-0.5, 0, 0.5)}

    @pytest.mark.parametrize("name", ["camera/defocus", "camera/shake", "camera/resolution"])
    def test_a_blur_keeps_the_mean(self, name):
        level = FAULTS[name].levels[-1]
        close(apply(name, tissue(90, 120), level).mean((2, 3)), tissue(90, 120).mean((2, 3)), 2e-4)
        close(apply(name, flat(0.7, 2, 1, 31, 44), level), 0.7)

    def test_defocus_is_the_mean_over_a_disc(self):
        images = tissue(100, 130)[:1, :1]
        fine = (np.arange(15 * 20) + 0.5) / 20 - 7.5
        disc = (np.hypot(*np.meshgrid(fine, fine)) <= 6.3).reshape(15, 20, 15, 20).mean((1, 3))
        expected = ndimage.convolve(images[0, 0].numpy(), disc / disc.sum(), mode="reflect")
        close(apply("camera/defocus", images, 6.3)[0, 0], expected, 0.003)

    @pytest.mark.parametrize("pixels", [0.3, 1.7, 6])
    def test_a_spot_spreads_as_under_a_disc_or_a_line_even_within_a_pixel(self, pixels):
        down, right = np.mgrid[-25:25, -35:35]
        spots = torch.from_numpy(np.exp(-(down**2 + right**2) / 18)).float().expand(4, 1, -1, -1)

        def added_covariances(name):
            added = (apply(name, spots, 2 * pixels) - spots)[:, 0].double().numpy() / float(spots[0].sum())
            places = np.stack([down, right])
            return np.einsum("nhw,ihw,jhw->nij", added, places, places)

        close(np.linalg.eigvalsh(added_covariances("camera/defocus")) / pixels**2, 1 / 4, 0.002)
        of_lines = added_covariances("camera/shake") / pixels**2
        close(np.linalg.eigvalsh(of_lines), [[0, 1 / 12]] * 4, 0.002)
        assert of_lines[:, 0, 0].std() > 0.01, "each image has its own direction"

    @pytest.mark.parametrize("grey", [0.2, 0.5, 0.8])
    def test_sensor_noise_has_a_variance_that_follows_the_light(self, grey):
        images = flat(grey, 1, 1, 150, 150)
        light, noisy = (
            float(to_linear_light(images).mean()),
            to_linear_light(apply("camera/sensor_noise", images, 5)),
        )
        assert float(noisy.mean()) == pytest.approx(light, rel=0.01)
        assert float(noisy.var()) == pytest.approx(0.05**2 * light, rel=0.04)

    def test_sensor_noise_is_each_colours_own(self):
        images = flat(0.5, 1, 3) * torch.tensor([1, 0.9, 0.8])[:, None, None]
        close(torch.corrcoef(apply("camera/sensor_noise", images, 5)[0].flatten(1)), np.eye(3), 0.06)

    def test_vignetting_takes_its_stops_from_the_corners_and_none_from_the_centre(self):
        images = flat(0.8, 1, 1, 21, 41)
        stops = torch.log2(to_linear_light(images) / to_linear_light(apply("camera/vignetting", images, 2)))
        close(stops[0, 0, [0, 0, 20, 20, 10, 5], [0, 40, 0, 40, 20, 10]], [2, 2, 2, 2, 0, 0.5])

    def test_haze_keeps_the_light_and_takes_its_share_of_fine_contrast(self):
        stripes = flat(0.3, 1, 3)
        stripes[..., ::2] = 0.9
        light, hazy = to_linear_light(stripes), to_linear_light(apply("camera/haze", stripes, 0.25))
        close(hazy.mean(), light.mean())
        close(hazy.diff(), 0.75 * light.diff(), 1e-3)

    def test_a_wide_blur_is_scipys_gaussian(self):
        expected = ndimage.gaussian_filter(tissue().numpy(), (0, 0, 7.3, 7.3), mode="reflect", truncate=6)
        close(wide_blur(tissue(), 7.3), expected)

    @pytest.mark.parametrize("factor", [2, 2.5, 3, 10])
    def test_resolution_averages_down_and_enlarges_bilinearly(self, factor):
        images = tissue(60, 90)
        in_half_pixels = functional.interpolate(images, scale_factor=2)
        coarse = functional.avg_pool2d(in_half_pixels, round(2 * factor))
        close(
            apply("camera/resolution", images, factor),
            functional.interpolate(coarse, (60, 90), mode="bilinear"),
        )

    def test_rotation_is_scikit_images_either_way_and_the_mask_follows(self):
        images = tissue().repeat(2, 1, 1, 1)
        masks = (images[:, :1] * 255).byte()
        signs = draw_sign(draws_of(images)).flatten().tolist()
        assert set(signs) == {-1, 1}
        turned = apply("camera/rotation", images, 20)
        turned_masks = FAULTS["camera/rotation"].move_mask(masks, 20, draws_of(masks))
        assert turned_masks.dtype == torch.uint8
        for index, sign in enumerate(signs):
            close(turned[index, 0], transform.rotate(images[index, 0].numpy(), 20 * sign, mode="edge"), 1e-4)
            mask = transform.rotate(
                masks[index, 0].numpy(), 20 * sign, order=0, mode="edge", preserve_range=True
            )
            assert np.mean(turned_masks[index, 0].numpy() == mask) > 0.999


def test_stain_scales_and_shifts_scikit_images_stains():
    # scikit-image divides densities by −ln(1e-6), and clips negative amounts. So these pixels have none.
    unit = -math.log(1e-6)
    picture = color.hed2rgb(np.random.default_rng(0).uniform(0.3, 1, (9, 11, 3)) / unit)
    images = torch.from_numpy(picture).float().permute(2, 0, 1)[None]
    gains, shifts = 0.2 * (2 * draws_of(images).uniform(2, 3)[0].numpy() - 1)
    expected = color.hed2rgb(color.rgb2hed(picture) * (1 + gains) + shifts / unit)
    close(as_picture(apply("pathology/stain", images, 0.2)), expected)


class TestXray:
    @staticmethod
    def radiation(images):
        """Relative to mid-grey's."""
        return 32.0 ** (0.5 - images.double())

    @pytest.mark.parametrize("grey", [0.1, 0.5, 0.9])
    def test_quantum_noise_has_a_variance_that_follows_the_radiation(self, grey):
        images = flat(grey, 1, 1, 150, 150)
        expected, noisy = (
            float(self.radiation(images).mean()),
            self.radiation(apply("xray/quantum_noise", images, 8)),
        )
        assert float(noisy.mean()) == pytest.approx(expected, rel=0.005)
        assert float(noisy.var()) == pytest.approx(0.08**2 * expected, rel=0.04)

    def test_dense_areas_are_the_noisiest(self):
        lung, bone = (apply("xray/quantum_noise", flat(grey), 8).std() for grey in (0.1, 0.9))
        assert float(bone / lung) == pytest.approx(32**0.4, rel=0.03)

    def test_scatter_is_a_share_of_the_radiation_widely_blurred(self):
        primary = self.radiation(tissue()).numpy()
        scattered = ndimage.gaussian_filter(primary, (0, 0, 6.75, 6.75), mode="reflect", truncate=6)
        close(self.radiation(apply("xray/scatter", tissue(), 0.3)), 0.7 * primary + 0.3 * scattered)

    def test_a_grid_has_fifty_lines_that_take_their_share(self):
        directions = set()
        for radiation in self.radiation(apply("xray/grid", flat(0.5, 6, 1, 600, 600), 0.3))[:, 0]:
            is_upright = torch.equal(radiation[0], radiation[1])
            directions.add(is_upright)
            profile = radiation[0] if is_upright else radiation[:, 0]
            close(profile.mean(), 1, 1e-4)
            close(profile.min() / profile.max(), 0.7, 0.01)
            assert torch.fft.rfft(profile - 1).abs().argmax() == 50
        assert directions == {True, False}

    def test_the_window_moves_either_way_by_a_share_of_its_width(self):
        shifted = apply("xray/window", flat(1.1, 12, 1, 1, 1), 20)
        close(shifted.unique(), [0.9, 1.3])


class TestCt:
    @staticmethod
    def smooth_head(side):
        return torch.from_numpy(ndimage.gaussian_filter(head(side, side).numpy(), (0, 0, 1, 1)))

    @staticmethod
    def reconstructed(sinogram, degrees):
        return transform.iradon(sinogram, degrees, filter_name="hann", interpolation="cubic")

    def test_projection_is_scikit_images_radon(self):
        phantom = functional.pad(self.smooth_head(52), (6,) * 4)
        expected = transform.radon(phantom[0, 0].numpy(), np.arange(45) * 4.0)
        sinogram = scanner(64, 64, 45, CPU).project(phantom)[0, 0, :, 32:96].T
        assert rms(sinogram.numpy() - expected) < 0.01 * rms(expected)

    @pytest.mark.parametrize(("height", "width", "views"), [(40, 40, 200), (33, 58, 150.4)])
    def test_reconstruction_gives_back_a_smooth_object_of_any_shape(self, height, width, views):
        down, right = np.mgrid[:height, :width]
        blob = np.exp(-((down - 15) ** 2 + (right - 22) ** 2) / 50)
        scan = scanner(height, width, views, CPU)
        rebuilt = scan.reconstruct(scan.project(torch.from_numpy(blob).float()[None, None]))[0, 0]
        # A Hann window blurs as the kernel (1/4, 1/2, 1/4) does, which adds 1/2 to the variance.
        close(rebuilt, 50 / 51 * blob ** (50 / 51), 0.003)

    def test_sparse_views_add_scikit_images_streaks(self):
        # Two round spots, whose projections are known on paper: `radon` would blur them as it interpolates.
        spots, sigma, places = [(-12, 7), (5, -16)], 1.5, np.arange(-32, 32)

        def bell(distances):
            return np.exp(-0.5 * (distances / sigma) ** 2)

        def scanned(views):
            radians = np.arange(views) * math.pi / views
            centres = [right * np.cos(radians) - down * np.sin(radians) for down, right in spots]
            sinogram = (
                sum(bell(places[:, None] - centre) for centre in centres) * sigma * math.sqrt(2 * math.pi)
            )
            return self.reconstructed(1000 * sinogram, np.degrees(radians))

        phantom = sum(np.outer(bell(places - down), bell(places - right)) for down, right in spots)
        slices = torch.from_numpy(1000 * phantom - 1000).float()[None, None]
        streaks = (apply("ct/sparse_views", slices, 50) - slices)[0, 0].numpy()
        expected = scanned(20) - scanned(200)  # at 64 px, 200 views are as good as 1,000
        inside = np.hypot(*np.meshgrid(places, places)) < 30
        assert rms((streaks - expected)[inside]) < 0.02 * rms(expected[inside])

    @pytest.mark.slow
    @pytest.mark.parametrize("spacing", [None, 3, 6.5])
    def test_low_dose_adds_the_noise_of_a_simulated_scan(self, spacing):
        distances = np.hypot(*np.mgrid[-32:32, -32:32])
        water, degrees = (distances < 24).astype(np.float32), np.arange(1000) * 0.18
        pixel_mm = spacing or 260 / 64
        attenuation = transform.radon(water, degrees) * 0.02 * pixel_mm
        photons = 4096 * pixel_mm / 0.72
        counts = np.random.default_rng(0).poisson(photons * np.exp(-attenuation))
        expected = (
            self.reconstructed(-np.log(counts / photons) - attenuation, degrees) / (0.02 * pixel_mm) * 1000
        )

        slices = torch.from_numpy(1000 * water - 1000).expand(4, 1, -1, -1)
        step = FaultStep(FAULTS["ct/low_dose"], 1000 / 64)
        noise = (step.apply(slices, list("abcd"), 0, [spacing] * 4) - slices)[:, 0].numpy()
        centre, rim = distances < 16, (distances > 20) & (distances < 30)
        for region in (centre, rim):
            assert rms(noise[:, region]) == pytest.approx(rms(expected[region]), rel=0.1)
        assert rms(noise[:, centre]) > 1.3 * rms(noise[:, rim])
        bias = expected[centre].mean()  # the logarithm of a few photons is biased
        assert abs(noise[:, centre].mean() - bias) < 0.1 * rms(noise[:, centre])

    @pytest.mark.parametrize("name", ["ct/low_dose", "ct/sparse_views"])
    @pytest.mark.parametrize("padding", [-1024, -3024])
    def test_padding_counts_as_air_and_stays(self, name, padding):
        in_air, outside = head() * 2000 - 1000, torch.from_numpy(np.hypot(*np.mgrid[-32:32, -32:32]) > 32)
        result = apply(name, in_air.masked_fill(outside, padding), 20)
        close(result, apply(name, in_air, 20).masked_fill(outside, padding), 1e-3)

    @pytest.mark.parametrize("name", ["ct/low_dose", "ct/sparse_views"])
    def test_a_batch_that_is_scanned_in_parts_keeps_each_slices_draws(self, name):
        slices = head(28, 28) * torch.linspace(1000, 2000, 10)[:, None, None, None] - 1000
        assert torch.equal(apply(name, slices, 20)[9:], apply(name, slices[9:], 20, ids=["9"]))


class TestMri:
    def test_noise_is_rician_with_a_share_of_the_images_deviation(self):
        images = flat(0, 1, 1, 100, 100)
        images[..., 50:] = 0.6
        noisy, sigma = apply("mri/rician_noise", images, 0.8), 0.8 * 0.3
        for signal in (0, 0.6):
            assert (
                stats.kstest(noisy[images == signal], stats.rice(signal / sigma, scale=sigma).cdf).pvalue
                > 0.01
            )

    @pytest.mark.parametrize("name", ["mri/rician_noise", "mri/bias_field", "mri/ghosting", "mri/motion"])
    def test_a_background_below_black_is_no_signal_and_is_not_folded_upwards(self, name):
        level = FAULTS[name].levels[2]
        close(apply(name, head() - 0.2, level), apply(name, head(), level) - 0.2)

    @pytest.mark.slow
    def test_the_bias_field_is_torchios(self):
        torchio = pytest.importorskip("torchio")
        images = head(48, 60)
        ours = iter(0.9 * (2 * draws_of(images).uniform(10)[0].numpy() - 1))
        powers = [(x, y, z) for x in range(4) for y in range(4 - x) for z in range(4 - x - y)]
        coefficients = [0.0 if z else float(next(ours)) for _, _, z in powers]
        expected = torchio.BiasField(coefficients, order=3)(images[0, ..., None])
        close(apply("mri/bias_field", images, 0.9)[0], expected[..., 0], 1e-4)

    @pytest.mark.slow
    def test_ghosting_is_the_magnitude_of_torchios(self):
        torchio = pytest.importorskip("torchio")
        image = head(48, 72)  # TorchIO counts lines from the edge, which at these sizes is as from the centre
        expected = {
            (period, axis): torchio.Ghosting(period, axis, 0.6, None)(image[0, ..., None])[..., 0].abs()
            for period in (2, 3, 4)
            for axis in (0, 1)
        }
        found = set()
        for result in apply("mri/ghosting", image.expand(40, -1, -1, -1), 0.6):
            (match,) = [
                key for key, ghosted in expected.items() if torch.allclose(result, ghosted, atol=1e-5)
            ]
            found.add(match)
        assert found == set(expected)

    @pytest.mark.slow
    @pytest.mark.parametrize("seed", range(4))
    def test_motion_is_torchios(self, seed):
        torchio = pytest.importorskip("torchio")
        # TorchIO keeps the real part where a scanner keeps the magnitude. On a bright background they agree.
        image = functional.pad(TestCt.smooth_head(80), (10,) * 4) + 20
        draws = draws_of(image, seed=seed)
        by_rows = bool(draw_sign(draws) > 0)
        rotations, translations = [], []
        sign, direction = float(draw_sign(draws)), float(draw_between(0, 2 * math.pi, draws))
        for way in (-1, 1):
            turn = 4 * sign * way
            # TorchIO gives, in ITK's axes, where a pixel comes from. It turns about the first pixel.
            cosine, sine = math.cos(math.radians(turn)), math.sin(math.radians(turn))
            shift = way * 1.6 * np.array([math.sin(direction), math.cos(direction)])
            down, right = 49.5 - np.array([[cosine, sine], [-sine, cosine]]) @ (49.5 + shift)
            rotations.append([-turn if by_rows else turn, 0, 0])
            translations.append([0, -right, down] if by_rows else [0, -down, right])
        # It reads the last axis line by line, and puts the still image between the two times.
        motion = torchio.Motion(
            np.array(rotations), np.array(translations), np.array([0.471, 0.541]), "linear"
        )
        expected = motion(image.mT).mT if by_rows else motion(image)
        result = apply("mri/motion", image, 4, seed=seed)
        assert rms(result - expected) < 0.05 * rms(result - image)

    def test_motion_smears_a_lesion_around_the_place_of_its_mask(self):
        down, right = np.mgrid[:200, :200]
        lesion = np.hypot(down - 80, right - 115) < 6
        images = torch.from_numpy(lesion).float().expand(8, 1, -1, -1)
        for moved in apply("mri/motion", images, 5)[:, 0].numpy():  # the other positions are 4 px away
            assert abs(moved - lesion).max() > 0.4
            around_it = moved[80 - 30 : 80 + 31, 115 - 30 : 115 + 31]  # ringing reaches the image's edges
            assert math.dist(ndimage.center_of_mass(around_it**2), (30, 30)) < 0.5


class TestUltrasound:
    @pytest.fixture
    def usaugment(self, monkeypatch):
        monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks the network for updates
        return pytest.importorskip("usaugment.albumentations")

    def test_twenty_decibels_leave_a_tenth(self):
        images = flat(0.8, 1, 1, 201, 201)
        close(apply("ultrasound/attenuation", images, 20)[0, 0, [0, 100, 200], 7], [0.8, 0.8 / 10**0.5, 0.08])
        shadowed = apply("ultrasound/shadow", images, 20)[0, 0]
        close(shadowed[-1].min(), 0.08, 1e-3)
        close(shadowed[:20], 0.8)

    @pytest.mark.slow
    def test_attenuation_is_usaugments_below_the_probes_middle(self, usaugment):
        picture = tissue(40, 51)[0, 0].numpy()
        oracle = usaugment.DepthAttenuation(attenuation_rate=12 * math.log(10) / 20)
        expected = oracle.apply(picture, scan_mask=np.ones_like(picture))
        close(apply("ultrasound/attenuation", tissue(40, 51), 12)[0, 0, :, 25], expected[:, 25])

    @pytest.mark.slow
    def test_a_shadow_is_usaugments_of_endless_depth(self, usaugment, monkeypatch):
        images = tissue(50, 50)[:1, :1]
        column = 24.5 + 50 * float(draw_between(-0.25, 0.25, draws_of(images)))
        monkeypatch.setattr(np.random, "choice", lambda places: column)
        oracle = usaugment.GaussianShadow(strength=0.9, sigma_x=0.1, sigma_y=1e6)
        expected = oracle.apply(images[0, 0].numpy(), scan_mask=np.ones((50, 50)))
        close(apply("ultrasound/shadow", images, 20)[0, 0, 30:], expected[30:])
