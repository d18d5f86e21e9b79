"""Frames of known patterns, at 1 µm a pixel. They share no code with the simulator of stacks."""

import numpy as np
from scipy import ndimage, spatial


def exposed(pattern, rng, shading=0.2):
    """Light a logarithmic `pattern` unevenly at all scales, and add a real frame's grain."""
    frequency = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, pattern.shape), indexing="ij"))
    frequency[0, 0] = np.inf
    uneven = np.fft.ifft2(np.fft.fft2(rng.normal(size=pattern.shape)) / frequency**1.1).real
    light = 90 * np.exp(pattern + shading * uneven / uneven.std())
    return (light * rng.normal(1, 0.2, pattern.shape)).clip(0, 255).astype(np.uint8)


def honeycomb(spacing, rng, size=235, jitter=0.15, contrast=0.45):
    """Dark nuclei on a jittered hexagonal grid that is turned by a random angle."""
    reach = int(size / spacing) + 2
    rows, columns = np.mgrid[-reach:reach, -reach:reach].reshape(2, -1)
    centres = spacing * (columns + rows * np.exp(1j * np.pi / 3)) * np.exp(1j * rng.uniform(0, 7))
    centres = np.column_stack([centres.real, centres.imag]) + size / 2
    centres += rng.normal(0, jitter * spacing, centres.shape)
    distance, cell = spatial.KDTree(centres).query(np.indices((size, size)).transpose(1, 2, 0))
    darkness = contrast * rng.uniform(0.6, 1.3, len(centres))[cell]
    return np.log1p(-darkness * np.exp(-((distance / (0.3 * spacing)) ** 3)))


def mottle(scale, rng, size=235):
    """Blobs of about `scale` µm in no order, whose spectrum has a broad peak."""
    noise = rng.normal(size=(size, size))
    blobs = ndimage.gaussian_filter(noise, scale) - ndimage.gaussian_filter(noise, 5 * scale)
    return 0.25 * blobs / blobs.std()


def fibres(degrees, rng, size=235, spread=20.0, wavelength=16.0, width=0.2):
    """Fibres that run about `degrees` anticlockwise from x as shown, with a peak as cells have."""
    down, across = np.meshgrid(*[np.fft.fftfreq(size)] * 2, indexing="ij")
    ring = np.log(np.maximum(np.hypot(down, across), 1e-9) * wavelength) / width
    turn = (np.degrees(np.arctan2(-down, across)) - degrees) % 180 - 90
    gain = np.exp(-(ring**2 + (turn / spread) ** 2) / 4)
    pattern = np.fft.ifft2(np.fft.fft2(rng.normal(size=(size, size))) * gain).real
    return 0.2 * pattern / pattern.std()
