"""The operations on one RCM stack, each beside the usual library for the same result."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks import peers
from benchmarks.harness import Table, beside, devices, one_thread, timed, usual_scan, warm_seconds
from gpuskin import ops
from gpuskin.backend import backend_for, thread_count, to_host
from gpuskin.rcm.tissue.profiles import TILE_UM, WORKING_PIXEL_UM

ORDER = 10
# The peers' features take half a second a slice, so they are compared on a part of the stack.
EVERY = 5


class Pair(NamedTuple):
    """An op and its peer. `check` takes both results, raises unless they agree, and says how."""

    work: str
    images: np.ndarray
    own: Callable
    peer_name: str
    peer: Callable
    check: Callable


def features(names, tile=peers.TILE):
    return lambda images: ops.texture_features(images, tile, names).values


def equal(own, expected):
    np.testing.assert_allclose(own[..., : expected.shape[-1]], expected, 1e-3, 1e-3)
    return "equal"


def equal_inside(own, expected):
    # The peer wraps round at the image's edges, where gpuskin mirrors.
    edge = own.shape[1] // 10
    gap = np.abs(own / expected - 1)[:, edge:-edge, edge:-edge].mean()
    assert gap < 0.1
    return f"{gap:.1%} apart on average"


def equal_grey(own, expected):
    # The edges differ: OpenCV blends them with black.
    assert np.mean(np.abs(own.astype(np.int16) - expected) > 1) < 0.01
    return "equal to a grey level"


def step_errors(own, expected):
    errors = [np.hypot(*np.diff(one - usual_scan().shifts, axis=0).T) for one in (own, expected)]
    assert errors[0].max() <= 1
    return "median error of a step {:.2f} px; peer {:.2f}".format(*map(np.median, errors))


def pairs():
    scan = usual_scan()
    stack, part = scan.stack, scan.stack[::EVERY].copy()
    yield Pair(
        "`stack_shifts`", stack, ops.stack_shifts, "OpenCV", peers.phase_correlate, step_errors
    )
    move, warp = (partial(one, shifts=scan.shifts) for one in (ops.apply_shifts, peers.warp))
    yield Pair("`apply_shifts`", stack, move, "OpenCV", warp, equal_grey)
    yield Pair("`glcm_features`", part, ops.glcm_features, "scikit-image", peers.glcm, equal)
    yield Pair("Moments", part, features("moment"), "SciPy", peers.moments, equal)
    variances = features("wavelet_*_variance")
    yield Pair("Wavelet variances", part, variances, "PyWavelets", peers.wavelet, equal)
    energies = "gabor_*_energy_*"
    yield Pair(
        "Log-Gabor energies", part, features(energies), "`scipy.fft`", peers.log_gabor, equal_inside
    )
    side, tile = round(stack.shape[1] * 0.5 / WORKING_PIXEL_UM), round(TILE_UM / WORKING_PIXEL_UM)
    reduced = [cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA) for image in stack]
    yield Pair(
        "Log-Gabor energies at the DEJ's scale",
        np.array(reduced),
        features(energies, tile),
        "`scipy.fft`",
        partial(peers.log_gabor, tile=tile),
        equal_inside,
    )


def host_to_host(op, images, device):
    return to_host(op(backend_for(device).put(images)))


def rows_of(pair):
    with one_thread():
        if pair.peer_name != "OpenCV":  # Its first call builds tables or imports.
            pair.peer(pair.images[:1])
        expected, peer_seconds = timed(partial(pair.peer, pair.images))
        if peer_seconds < 1:
            peer_seconds = warm_seconds(partial(pair.peer, pair.images), 3)
    for device in devices():
        work = partial(host_to_host, pair.own, pair.images, device)
        with one_thread():
            seconds = warm_seconds(work)
        yield {
            "work": pair.work,
            "input": "×".join(map(str, pair.images.shape)),
            "device": device,
            **beside(seconds, pair.peer_name, peer_seconds),
            f"seconds, {thread_count()} threads": warm_seconds(work),
            "result": pair.check(work(), expected),
        }


def resident_glcm(stack):
    """Time the GLCM with no transfer. Reading one value waits for the kernel."""
    on_device = backend_for("gpu").put(stack)
    return {
        "work": "`glcm_features`, on the device already",
        "input": "×".join(map(str, stack.shape)),
        "device": "gpu",
        "seconds": warm_seconds(lambda: float(ops.glcm_features(on_device).ravel()[-1]), 20),
    }


def run():
    rows = [row for pair in pairs() for row in rows_of(pair)]
    if "gpu" in devices():
        rows.append(resident_glcm(usual_scan().stack))
    yield Table(
        "The operations on a stack",
        f"""Slices of a simulated fair stack, `uint8`, from host memory to host memory, warm. For
        the ratio, gpuskin and its peer each have one CPU thread. Features are of tiles of
        {peers.TILE} px, but at the DEJ's scale of {TILE_UM:g} µm at {WORKING_PIXEL_UM} µm a pixel.
        That row is the largest part of `locate_dej`, which as a whole has no peer among the
        libraries. gpuskin takes each filter's energy from samples of its response, and the peer
        from every pixel.""",
        rows,
    )
