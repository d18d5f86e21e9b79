"""Dermoscopy images, altered to show what misleads a segmenter in a phone's photograph."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.special import expit

SHAPE = (300, 400)
SKINS = ((222, 176, 156), (195, 145, 115), (160, 110, 85), (230, 190, 175))
BACKDROPS = ((225, 225, 228), (240, 240, 235), (200, 215, 230), (150, 190, 210))
INKS = ((90, 50, 140), (40, 50, 130), (35, 30, 35))
HAIRS = ((35, 28, 25), (70, 48, 35))
Y, X = np.indices(SHAPE)


def _painted(image, cover, colour):
    return image * (1 - cover[..., None]) + np.multiply(colour, cover[..., None])


def _across(random):
    """Return a ramp from -1 to 1 in a random direction."""
    angle = random.uniform(0, 2 * np.pi)
    ramp = (Y / SHAPE[0] - 0.5) * np.sin(angle) + (X / SHAPE[1] - 0.5) * np.cos(angle)
    return ramp / ramp.max()


def from_afar(random, image, mask):
    """Return the lesion, smaller and fainter, on a wider patch of simulated skin; and its mask."""
    zoom = random.uniform(25, 55) / np.sqrt(mask.sum() / np.pi)
    place, centre = SHAPE * random.uniform(0.38, 0.62, 2), ndimage.center_of_mass(mask)
    points = (Y - place[0]) / zoom + centre[0], (X - place[1]) / zoom + centre[1]
    relative = (image / np.median(image[~mask], axis=0)).transpose(2, 0, 1)
    cover, *planes = (ndimage.map_coordinates(p, points, order=1) for p in (mask * 1.0, *relative))
    strength = ndimage.gaussian_filter(cover, 2) * random.uniform(0.15, 1)
    grain = 1 + 0.07 * ndimage.gaussian_filter(random.normal(size=SHAPE), 1)
    shading = _painted(np.ones(3), strength * cover, np.dstack(planes))
    return random.choice(SKINS) * shading * grain[..., None], cover > 0.5


def backdrop(random, image, mask):
    ramp = _across(random)
    ramp = np.abs(ramp) if random.random() < 0.5 else ramp
    edge = max(ramp[mask].max() + 0.08, random.uniform(0.3, 0.7))
    return _painted(image, expit((ramp - edge) / 0.01), random.choice(BACKDROPS))


def side_light(random, image, mask):
    shadow = expit((_across(random) - random.uniform(0, 0.6)) / random.uniform(0.03, 0.3))
    return _painted(image, random.uniform(0.35, 0.7) * shadow, (0, 0, 0))


def dark_hair(random, image, mask):
    strands = Image.new("L", (2 * SHAPE[1], 2 * SHAPE[0]))
    centre, spread = strands.size * random.uniform(0.1, 0.9, 2), random.uniform(20, 80, 2)
    heading, draw = random.uniform(0, np.pi), ImageDraw.Draw(strands)
    for _ in range(int(spread.prod() * random.uniform(0.1, 0.4))):
        middle, angle = random.normal(centre, spread), random.normal(heading, 0.3)
        half = random.uniform(15, 50) * np.array([np.cos(angle), np.sin(angle)])
        draw.line([*(middle - half), *(middle + half)], 255, int(random.integers(1, 3)))
    return _painted(image, np.asarray(strands.reduce(2)) / 255, random.choice(HAIRS))


def inked_ring(random, image, mask):
    (y, x), width = ndimage.center_of_mass(mask), random.uniform(2, 10)
    distance = np.hypot(Y - y, (X - x) * random.uniform(0.85, 1.15))
    radius = distance[mask].max() * random.uniform(1.1, 1.6) + width
    cover = expit(width - np.abs(distance - radius)) * random.uniform(0.5, 0.95)
    return _painted(image, cover, random.choice(INKS))


SCENES = {
    "nothing else": lambda random, image, mask: image,
    "a pale backdrop": backdrop,
    "side light": side_light,
    "dark hair": dark_hair,
    "an inked ring": inked_ring,
}
