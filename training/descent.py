"""Fitting the network's weights by gradient descent, in NumPy."""

import numpy as np
from scipy.special import expit

from gpuskin.lesion.network import LAYERS, fold, forward, neighbours, product, unfold
from gpuskin.lesion.views import network_inputs
from training.augment import TRUTH, augment, random_view

BATCH, CHUNK = 16, 4  # A chunk's activations stay in the cache.
# Cutting a view costs more than recolouring it, so each is shown this many times.
SHOWINGS = 4
RATE, DECAY, MOMENTUM = 0.012, 0.02, 0.92
WARM_UP_STEPS = 30
BIAS_RATE_SHARE = 0.2
# The Muon optimiser's steps, and its quintic's coefficients (Jordan et al., 2024).
NEWTON_SCHULZ_STEPS, QUINTIC = 5, (3.4445, -4.775, 2.0315)
# Pixels added to both sides of the Jaccard index, so that bare skin has one.
JACCARD_PADDING = 8


def first_weights(random):
    weights = {}
    for layer in LAYERS:
        rows, columns = layer.weight_shape
        spread = np.sqrt(2 / rows) * (0.3 if layer.adds or layer is LAYERS[-1] else 1)
        weights[layer.name] = random.normal(0, spread, (rows, columns)).astype(np.float32)
        weights[f"{layer.name}.bias"] = np.zeros(columns, np.float32)
    return weights


def loss_and_gradient(logits, truth):
    """Return cross entropy minus soft Jaccard, summed over views, and its gradient."""
    probability, pixels = expit(logits), truth[:, 0].size
    both = (probability * truth).sum(axis=(0, 2), keepdims=True)
    either = (probability + truth).sum(axis=(0, 2), keepdims=True) - both + JACCARD_PADDING
    jaccard = (both + JACCARD_PADDING) / either
    entropy = (np.log1p(np.exp(-np.abs(logits))) + logits.clip(0) - truth * logits).sum() / pixels
    by_probability = (jaccard * (1 - truth) - truth) / either
    upstream = (probability - truth) / pixels + by_probability * probability * (1 - probability)
    return entropy + (1 - jaccard).sum(), upstream


def gradients(weights, inputs, truth):
    """Return the loss of ``(y, views, x)`` `truth`, and its gradient by each weight."""
    tape, found, skipped = [], {}, {}
    loss, upstream = loss_and_gradient(forward(weights, inputs, tape), truth)
    upstream = upstream[..., None]
    for layer, (parts, given) in zip(reversed(LAYERS), reversed(tape), strict=True):
        if layer.name in skipped:
            upstream += skipped.pop(layer.name)
        if layer is not LAYERS[-1]:
            upstream *= given > 0
        if layer.adds:
            skipped[layer.adds] = (
                skipped[layer.adds] + upstream if layer.adds in skipped else upstream
            )
        if layer.kind == "up":
            upstream = fold(upstream)
        flat, weight = upstream.reshape(-1, upstream.shape[3]), weights[layer.name]
        found[layer.name] = np.concatenate([part.T @ flat for part in parts])
        found[f"{layer.name}.bias"] = np.ones(len(flat), flat.dtype) @ flat
        if layer is LAYERS[0]:
            break
        if layer.kind == "around":
            turned = weight.reshape(9, layer.inputs, -1)[::-1].transpose(0, 2, 1)
            flat = product(neighbours(upstream), turned.reshape(-1, layer.inputs))
        else:
            flat = np.dot(flat, weight.T)
        upstream = flat.reshape(*upstream.shape[:3], -1)
        if layer.kind == "down":
            upstream = unfold(upstream)
    return loss, found


def _orthogonal(matrix):
    """Bring all singular values near 1, by Newton-Schulz steps, as the Muon optimiser does."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (np.linalg.norm(matrix) + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = QUINTIC[0] * matrix + (QUINTIC[1] * gram + QUINTIC[2] * gram @ gram) @ matrix
    return matrix


def _batches(random, examples):
    while True:
        views = [random_view(random, *example).astype(np.float16) for example in examples]
        for _ in range(SHOWINGS):
            order = random.permutation(len(views))
            for start in range(0, len(order) - BATCH + 1, BATCH):
                yield np.stack([augment(random, views[i]) for i in order[start : start + BATCH]])


def fit_network(examples, steps, start=None, *, seed=0, progress=lambda step, loss, weights: None):
    """Return weights fitted on `examples`, which are pairs of a `Prepared` and its true mask.

    The descent begins at the weights `start`, or else at random ones.
    """
    random = np.random.default_rng(seed)
    weights = {name: weight.copy() for name, weight in (start or first_weights(random)).items()}
    peak_rate = RATE if start is None else RATE / 2
    momenta = {name: np.zeros_like(weight) for name, weight in weights.items()}
    for step, batch in zip(range(steps), _batches(random, examples), strict=False):
        losses, chunks = zip(
            *(
                gradients(weights, network_inputs(views), views[:, TRUTH].transpose(1, 0, 2).copy())
                for views in np.split(batch, BATCH // CHUNK)
            ),
            strict=True,
        )
        rate = peak_rate * min((step + 1) / WARM_UP_STEPS, 1 - step / steps)
        for name, weight in weights.items():
            gradient = sum(chunk[name] for chunk in chunks)
            momenta[name] = MOMENTUM * momenta[name] + gradient
            heading = gradient + MOMENTUM * momenta[name]
            if weight.ndim == 1:
                weight -= BIAS_RATE_SHARE * rate * heading / (np.sqrt(np.mean(heading**2)) + 1e-12)
            else:
                weight -= rate * (_orthogonal(heading) + DECAY * weight)
        progress(step, sum(losses) / BATCH, weights)
    return weights
