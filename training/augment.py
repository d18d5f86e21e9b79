"""Random views of the training images, as other clinics and cameras might have taken them."""

import numpy as np
from scipy.special import expit

from gpuskin.lesion.regions import bounding_box
from gpuskin.lesion.views import BLACK, FIELD, ROUGHNESS, VIEW, planes_of, stretch

TRUTH = FIELD + 1
# How often each is shown: the whole field, a closer look, a lesion that fills the frame, runs out
# of it on all sides or lies to one side, and bare skin.
FRAMINGS = {
    "whole": 0.27,
    "closer": 0.33,
    "filling": 0.17,
    "overflowing": 0.14,
    "aside": 0.07,
    "skin": 0.02,
}
# Of the field's side. A smaller box would be blurrier than any that the network is asked about.
SMALLEST_SHARE = 0.24
# This share of the views is underexposed, by up to this in log level, under a cast of this SD.
UNDEREXPOSED, MAX_DIMMING, CAST_SD = 0.2, 0.9, 0.15


def random_box(random, field, truth):
    frame, lesion = (np.reshape(bounding_box(mask), (2, 2)) for mask in (field, truth))
    whole, extent = frame[1] - frame[0], lesion[1] - lesion[0]
    framing = random.choice(list(FRAMINGS), p=list(FRAMINGS.values()))
    if framing == "skin":
        size = whole * random.uniform(SMALLEST_SHARE, 0.4)
        corner = np.where(random.random(2) < 0.5, frame[0], frame[1] - size)
        return (*corner, *(corner + size))
    share = {
        "whole": random.uniform(0.7, 1.25, 2),
        "closer": (extent / whole).max() * random.uniform(1.3, 3) * random.uniform(0.85, 1.15, 2),
        "filling": extent / whole * random.uniform(0.9, 1.4) * random.uniform(0.9, 1.15, 2),
        "overflowing": extent / whole * random.uniform(0.55, 0.95) * random.uniform(0.9, 1.1, 2),
        "aside": np.maximum(extent / whole, random.uniform(0.45, 0.7)),
    }[framing]
    size = whole * share.clip(SMALLEST_SHARE, 1)
    centring = 0.7 if framing == "aside" or random.random() < 0.2 else 4
    place = random.beta(centring, centring, 2)
    corner = (lesion[0] - place * (size - extent)).clip(frame[0], frame[1] - size)
    return (*corner, *(corner + size))


def random_view(random, prepared, truth):
    """Return ``(6, VIEW, VIEW)``: the planes of a random box, and then its share of lesion."""
    planes = np.concatenate([planes_of(prepared), truth[None]], dtype=np.float32)
    return stretch(planes, random_box(random, prepared.field, truth))


def _recolour(random, view):
    colour = view[:3].reshape(3, -1)
    level = colour.mean(axis=1, keepdims=True)
    gamma = np.exp(random.normal(0, 0.2))
    saturation = 0 if random.random() < 0.03 else np.exp(random.normal(0, 0.2))
    mixing = saturation * (np.eye(3) - 1 / 3 + random.normal(0, 0.06, (3, 3))) + 1 / 3
    cast = saturation * (level - level.mean() + random.normal(0, 0.06, (3, 1)))
    colour = (gamma * mixing).astype(np.float32) @ (colour - level)
    colour += (level.mean() + cast + random.normal(0.03, 0.13)).astype(np.float32)
    view[:3] = colour.clip(np.log(BLACK), np.log(255 + BLACK)).reshape(3, VIEW, VIEW)
    view[ROUGHNESS] *= gamma * np.exp(random.normal(0, 0.3))


def _shade(random, view):
    along = np.linspace(-1, 1, VIEW, dtype=np.float32)
    down, across = (along + float(shift) for shift in random.normal(0, 0.07, 2))
    radius = np.hypot(down[:, None] * random.uniform(0.68, 1), across)
    if random.random() < 0.4:
        tilt = random.normal(0, 0.05) * down[:, None] + random.normal(0, 0.05) * across
        view[:3] += tilt - random.uniform(0, 0.3) * radius ** random.uniform(2, 4)
    if random.random() < 0.3:
        inside = expit((random.uniform(0.92, 1.28) - radius) / random.uniform(0.008, 0.06))
        # A vignette that is grey, not black, is not found by the field mask.
        floor = random.uniform(0.2, 0.6) if random.random() < 0.25 else random.uniform(0, 0.1)
        light = (np.exp(view[:3]) - BLACK).clip(0) * (floor + (1 - floor) * inside)
        view[:3] = np.log(light + BLACK)
        view[ROUGHNESS] += random.uniform(0, 1.5) * inside * (1 - inside)
        view[TRUTH] *= inside > 0.4
        if floor < 0.2:
            view[FIELD] *= np.clip(5 * (inside - random.uniform(0.1, 0.6)), 0, 1)


def _underexpose(random, view):
    gains = np.exp(random.normal(-random.uniform(0, MAX_DIMMING), CAST_SD, (3, 1, 1))).clip(0, 1)
    view[:3] = np.log((np.exp(view[:3]) - BLACK).clip(0) * gains + BLACK)


def augment(random, view):
    """Return a copy of `view` with other colours and lighting, turned and mirrored at random."""
    view = view.astype(np.float32)
    _recolour(random, view)
    _shade(random, view)
    if random.random() < UNDEREXPOSED:
        _underexpose(random, view)
    view = np.rot90(view, random.integers(4), axes=(1, 2))
    return view[:, ::-1] if random.random() < 0.5 else view
