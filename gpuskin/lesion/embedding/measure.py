"""What a pretrained network is shown of a photograph, and how its tokens become features."""

import math

import numpy as np

from gpuskin.backend import Array, backend_for, falls_back, to_host
from gpuskin.lesion.embedding.transformer import Transformer, forward
from gpuskin.lesion.features.measure import LesionFeatures, same_view
from gpuskin.lesion.features.view import normalising_gains, working_planes
from gpuskin.lesion.pose import standard_pose
from gpuskin.lesion.preprocess import as_rgb, to_working_size
from gpuskin.lesion.views import stretch

# About this many patches cover the photograph: 224×168 px, for the usual proportions.
PATCHES = 192
POOLINGS = ("class", "mean", "sd")


@falls_back
def embedding_features(
    image: Array, mask: Array, network: Transformer, device: str = "auto"
) -> LesionFeatures:
    """Describe a lesion by a pretrained network's tokens.

    The network sees the whole photograph, normalised as for the ``norm_`` features.

    Parameters
    ----------
    image : array, (y, x, 3)
    mask : array, (y, x)
        As for `lesion_features`.
    network : Transformer
        From `gpuskin.load_network`.
    device : {"auto", "cpu", "gpu"}

    Returns
    -------
    LesionFeatures
        The class token, and the mean and the SD of the lesion's patch tokens. The names hold the
        network's digest, so that a model cannot be given another network's features.

    References
    ----------
    Oquab and others (2023), doi:10.48550/arXiv.2304.07193.
    """
    backend = backend_for(device, image, like="embedding", size=1)
    with backend.active():
        xp, image = backend.xp, as_rgb(image)
        mask = same_view(mask, image, "mask").astype(bool, copy=False)
        pose = standard_pose(image)
        image = pose.apply(image)
        rgb, cover = working_planes(image, pose.apply(mask), backend)
        planes = to_working_size(backend.put(image)).transpose(2, 0, 1).astype(xp.float32)
        planes = xp.clip(planes * normalising_gains(rgb, cover), 0, 255)
        height, width = planes.shape[1:]
        side = math.sqrt(height * width / PATCHES)
        rows, columns = round(height / side), round(width / side)
        shown = stretch(
            planes, (0, 0, height, width), (rows * network.patch, columns * network.patch)
        )
        tokens = forward(network, shown)
        shares = stretch(cover, (0, 0, len(cover), cover.shape[1]), (rows, columns)).ravel()
        shares /= shares.sum()
        mean = shares @ tokens[1:]
        pooled = xp.concatenate([tokens[0], mean, xp.sqrt(shares @ (tokens[1:] - mean) ** 2)])
    names = (
        f"embedding_{network.digest}_{pooling}_{index:03}"
        for pooling in POOLINGS
        for index in range(network.width)
    )
    return LesionFeatures(np.asarray(to_host(pooled), float), tuple(names))
