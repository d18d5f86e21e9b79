"""The RCM work as a researcher would write it with the usual libraries."""

import functools
import itertools

import cv2
import numpy as np
import pywt
import scipy.fft
import scipy.stats

from tests.support import oracles

TILE = 50


def _tiles(image, tile=TILE):
    rows, columns = image.shape[0] // tile, image.shape[1] // tile
    return image.reshape(rows, tile, columns, tile).swapaxes(1, 2)


def phase_correlate(stack):
    window = cv2.createHanningWindow(stack.shape[:0:-1], cv2.CV_32F)
    frames = (image.astype(np.float32) for image in stack)
    steps = [
        cv2.phaseCorrelate(a.copy(), b.copy(), window)[0] for a, b in itertools.pairwise(frames)
    ]
    return np.cumsum([(0, 0), *steps], axis=0)[:, ::-1]


def warp(stack, shifts):
    def move(image, dy, dx):
        return cv2.warpAffine(image, np.array([[1, 0, -dx], [0, 1, -dy]]), image.shape[::-1])

    return np.array([move(image, *shift) for image, shift in zip(stack, shifts, strict=True)])


def glcm(stack):
    return np.array([oracles.each_tile(image, TILE, oracles.glcm) for image in stack])


@functools.cache
def _filter_bank(shape):
    fy, fx = np.meshgrid(*map(scipy.fft.fftfreq, shape), indexing="ij")
    return [
        oracles.log_gabor_gain(fy, fx, wavelength, degrees).astype(np.float32)
        for wavelength in (6, 10, 16, 26)
        for degrees in range(0, 180, 30)
    ]


def log_gabor(stack, tile=TILE):
    """Tile energies of 24 filters, each transformed back at the image's size."""
    energies = []
    for image in stack:
        spectrum = scipy.fft.fft2(image.astype(np.float32))
        responses = (scipy.fft.ifft2(spectrum * gain) for gain in _filter_bank(image.shape))
        energies.append([_tiles(np.abs(r) ** 2, tile).mean(axis=(2, 3)) for r in responses])
    return np.moveaxis(energies, 1, -1)


def wavelet(stack):
    def variances(image):
        levels = pywt.wavedec2(_tiles(image.astype(np.float32)), "db2", "periodization", level=3)
        return [detail.var(axis=(2, 3)) for details in levels[:0:-1] for detail in details]

    return np.moveaxis([variances(image) for image in stack], 1, -1)


def moments(stack):
    def four(image):
        values = _tiles(image.astype(np.float32)).reshape(len(image) // TILE, -1, TILE * TILE)
        shape = scipy.stats.skew(values, axis=2), scipy.stats.kurtosis(values, axis=2)
        return [values.mean(axis=2), values.var(axis=2), *shape]

    return np.moveaxis([four(image) for image in stack], 1, -1)
