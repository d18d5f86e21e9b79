import numpy as np
import pytest
from scipy import ndimage

from gpuskin.simulate import Microscope, simulate_stack
from tests.support.scans import small_scan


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
