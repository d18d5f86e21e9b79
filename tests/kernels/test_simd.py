import numpy as np
import pytest
import scipy.fft

from gpuskin_kernels.simd import bank, fft
from tests.support import oracles


def waves(*shape):
    return np.random.default_rng(0).normal(size=(*shape, 2)).astype("f4").view("c8")[..., 0]


@pytest.mark.parametrize("length", [2, 3, 7, 32, 75, 180, 396, 539])
def test_sixteen_transforms_equal_scipys(length):
    spectra, plan = waves(length, 16), fft.plan(length)
    data = np.empty((length, 2, 16), np.float32)
    data[plan.places] = np.stack([spectra.real, spectra.imag], axis=1)
    fft.inverse_fft(data.ravel(), plan.radices, plan.roots)
    expected = scipy.fft.ifft(spectra.astype(complex), axis=0, norm="forward")
    np.testing.assert_allclose(data[:, 0] + 1j * data[:, 1], expected, atol=2e-6 * length)


@pytest.mark.parametrize(("tiles", "samples", "margin"), [((7, 13), 3, 6), ((1, 2), 18, 0)])
def test_a_banks_means_equal_those_of_whole_transforms(tiles, samples, margin):
    shape = 6, *(samples * count + 2 * margin for count in tiles)
    spectra, gains = waves(2, 50), waves(*shape) / 30
    sources = np.random.default_rng(1).integers(-49, 50, shape, np.int32)
    sources[0], sources[1, :, 5:], sources[2, :, ::2] = 0, 0, 0
    out = np.full((2, *tiles, 16), np.nan, np.float32)
    bank.bank_means(spectra, bank.plan_bank(sources, gains), samples, margin, out)
    for spectrum, found in zip(spectra, out, strict=True):
        values = np.where(sources < 0, spectrum[-sources].conj(), spectrum[sources])
        responses = scipy.fft.ifft2(values * gains * (sources != 0), norm="forward")
        for row, column in np.ndindex(tiles):
            tile = responses[:, margin + row * samples :, margin + column * samples :]
            expected = oracles.band_means(tile[:, :samples, :samples])
            np.testing.assert_allclose(found[row, column], expected, 1e-3, 1e-3)
