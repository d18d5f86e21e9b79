"""Segmenting one photograph, beside scikit-learn's k-means and beside decoding alone."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.color import rgb2lab
from sklearn.cluster import KMeans

from benchmarks.harness import Table, data_folder, devices, warm_seconds
from gpuskin.commands.lesion.segment import DECODED_SIDE
from gpuskin.io.photos import read_photo, write_mask
from gpuskin.lesion import METHODS, PolarParameters, lesion_features, segment_lesion
from gpuskin.lesion.regions import positions
from gpuskin.simulate.lesion import simulate_lesion

ORDER = 59
POLAR = PolarParameters()


def photograph(size, folder):
    """Return an ISIC photograph of `size` or, without the data, a simulated one."""
    for path in sorted(data_folder().glob("isic-full-size/images/*")) if data_folder() else []:
        with Image.open(path) as image:
            if image.size == size:
                return path
    path = folder / f"simulated-{size[0]}.jpg"
    Image.fromarray(simulate_lesion((768, 1024), hairs=5).image).resize(size).save(path, quality=92)
    return path


def first_clustering_seconds(image):
    radius = np.linalg.norm(positions(np.ones(image.shape[:2], bool)), axis=2, keepdims=True)
    points = (
        np.dstack([rgb2lab(image), POLAR.radius_weight * radius]).reshape(-1, 4).astype(np.float32)
    )
    return warm_seconds(lambda: KMeans(POLAR.clusters, n_init=1, random_state=0).fit(points), 1)


def decode(path):
    with Image.open(path) as image:
        return np.asarray(image)


def file_to_mask(path, device):
    photo = read_photo(path, DECODED_SIDE)
    return segment_lesion(photo.pixels, device=device, shape=photo.shape).mask


def row(work, device, seconds, peer, peer_seconds):
    return {
        "work": work,
        "device": device,
        "seconds": seconds,
        "peer": peer,
        "peer seconds": peer_seconds,
        "ratio": peer_seconds / seconds,
    }


def run():
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        image, large = decode(photograph((1024, 768), folder)), photograph((4288, 2848), folder)
        clustering, decoding = first_clustering_seconds(image), warm_seconds(lambda: decode(large))
        for device in devices():
            for method in METHODS:
                seconds = warm_seconds(functools.partial(segment_lesion, image, method, device))
                rows.append(
                    row(f"segment 1024×768, {method}", device, seconds, "KMeans", clustering)
                )
            segment = functools.partial(segment_lesion, image, device=device)
            features = functools.partial(lesion_features, image, segment().mask, device=device)
            seconds, peer_seconds = warm_seconds(features), warm_seconds(segment)
            rows.append(row("features 1024×768", device, seconds, "its segmentation", peer_seconds))
            work = functools.partial(file_to_mask, large, device)
            steps = {
                "4288×2848 JPEG to mask": work,
                "4288×2848 JPEG to PNG": lambda work=work: write_mask(folder / "mask.png", work()),
            }
            for label, step in steps.items():
                rows.append(row(label, device, warm_seconds(step), "Pillow's decoding", decoding))
    yield Table(
        "Segmenting one photograph",
        f"{'ISIC' if data_folder() else 'Simulated'} photographs. KMeans is scikit-learn's, with"
        f" k={POLAR.clusters} and one start on every pixel: Zhou's first step alone. Each"
        " method's time includes preprocessing, the quality score and the full-size mask.",
        rows,
    )
