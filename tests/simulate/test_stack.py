import numpy as np
import pytest
from scipy import ndimage

from gpuskin import ops
from gpuskin.simulate import Microscope, simulate_stack
from tests.support.scans import small_scan, speckled_scan


def test_a_seed_fixes_the_stack():
    scope = Microscope(size=100, slices=3)
    first, again, other = (simulate_stack("fair", scope, seed).stack for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).mean() > 0.9


def test_the_bright_basal_layer_lies_just_above_the_true_junction():
    scan = small_scan("dark", motion=0.0)
    under = np.arange(len(scan.stack))[:, None, None] * scan.z_step - scan.dej
    offsets = np.arange(-20, 20, 2)
    profile = [scan.stack[np.abs(under - offset) < 1].mean() for offset in offsets]
    assert -10 <= offsets[np.argmax(profile)] <= -2
    assert abs(offsets[np.argmin(np.gradient(profile))]) <= 2


def test_the_true_shifts_agree_with_scikit_image():
    from skimage.registration import phase_cross_correlation

    scan = small_scan("dark", motion=3.0, z_step=0.5, slices=4, start=40.0)
    bands = [ndimage.gaussian_laplace(image.astype(float), 2) for image in scan.stack]
    found = phase_cross_correlation(bands[3], bands[0], upsample_factor=10, normalization=None)[0]
    np.testing.assert_allclose(found, scan.shifts[3], atol=0.4)


def test_the_grain_is_that_of_a_real_slice():
    image = small_scan("fair", size=500, pixel_size=0.5, z_step=1.5).stack[10].astype(float)
    assert np.std(image / ndimage.gaussian_filter(image, 3)) == pytest.approx(0.15, abs=0.03)


def test_realistic_skin_has_the_real_stacks_contrast_to_each_side_of_the_junction():
    """The RMS of log(grey + 8) at wavelengths of 8 to 16 µm: 0.17 among cells, and 0.11 below."""
    scan = speckled_scan()
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(280)] * 2))
    spectra = np.fft.fft2(np.log(ops.apply_shifts(scan.stack, np.rint(scan.shifts)) + 8.0))
    band = np.fft.ifft2(spectra * ((frequency > 1 / 16) & (frequency <= 1 / 8))).real
    under = np.arange(len(band))[:, None, None] * scan.z_step - scan.dej
    for offset, real in ((-15, 0.17), (12, 0.11)):
        chosen = (np.abs(under - offset) < 3)[:, 40:-40, 40:-40]
        assert band[:, 40:-40, 40:-40][chosen].std() == pytest.approx(real, abs=0.025)


def test_a_hair_shades_all_that_is_under_it():
    scan = speckled_scan(hairs=1, follicles=1, seed=3)
    deep = ops.apply_shifts(scan.stack, scan.shifts)[-5:].mean(axis=0)
    assert deep[np.isnan(scan.dej)].mean() < 0.8 * deep[np.isfinite(scan.dej)].mean()
