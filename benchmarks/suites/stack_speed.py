"""The operations on one RCM stack, and the whole DEJ method, beside the usual libraries."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.harness import Table, devices, peak_megabytes, timed, usual_scan, warm_seconds
from gpuskin import ops, rcm
from gpuskin.backend import backend_for, to_host

ORDER = 10


def check_features(stack, device, expected):
    """Raise unless gpuskin's features are the peers'."""
    on_device = backend_for(device).put(stack)

    def own(features):
        return to_host(ops.texture_features(on_device, features=features).values)

    np.testing.assert_allclose(to_host(ops.glcm_features(on_device)), expected["glcm"], 1e-4, 1e-5)
    np.testing.assert_allclose(own("moment")[..., :4], expected["moments"], 1e-3, 1e-3)
    np.testing.assert_allclose(own("wavelet_*_variance"), expected["wavelet"], 1e-3)
    # The peer wraps round at the image's edges, where gpuskin mirrors.
    energies = (own("gabor_*_energy_*") / expected["log_gabor"])[:, 2:-2, 2:-2]
    assert np.abs(energies - 1).mean() < 0.02


def host_to_host(stack, device, z_step=1.5):
    """Each piece of work on `stack`, with the transfers that `device` needs."""
    put = backend_for(device).put
    return {
        "stack_shifts": lambda: to_host(ops.stack_shifts(put(stack))),
        "glcm_features": lambda: to_host(ops.glcm_features(put(stack))),
        "texture_features": lambda: to_host(ops.texture_features(put(stack)).values),
        "locate_dej": lambda: rcm.locate_dej(stack, 0.5, z_step, device).dej,
    }


def resident_glcm(stack):
    """Time the GLCM with no transfer. Reading one value waits for the kernel."""
    on_device = backend_for("gpu").put(stack)
    seconds = warm_seconds(lambda: float(ops.glcm_features(on_device).ravel()[-1]), 20)
    work = "`glcm_features`, on the device already"
    return {"work": work, "device": "gpu", "seconds": seconds, "Mpx/s": stack.size / 1e6 / seconds}


def run():
    scan = usual_scan()
    stack = scan.stack
    expected, seconds = {}, {}
    for name in ("glcm", "log_gabor", "wavelet", "moments"):
        getattr(peers, name)(stack[:1])
        expected[name], seconds[name] = timed(lambda name=name: getattr(peers, name)(stack))
    features, opencv = sum(seconds.values()), warm_seconds(lambda: peers.phase_correlate(stack), 3)

    warp = warm_seconds(lambda: peers.warp(stack, scan.shifts), 3)

    def step_error(shifts, worst=np.inf):
        errors = np.hypot(*np.diff(shifts - scan.shifts, axis=0).T)
        assert errors.max() <= worst
        return f"{np.median(errors):.2f} px median, {errors.max():.2f} worst"

    rows = []
    for device in devices():
        check_features(stack, device, expected)
        work, put = host_to_host(stack, device), backend_for(device).put
        work["apply_shifts"] = lambda put=put: to_host(ops.apply_shifts(put(stack), scan.shifts))
        gaps = np.abs(work["apply_shifts"]().astype(np.int16) - peers.warp(stack, scan.shifts))
        assert np.mean(gaps > 1) < 0.01  # The edges differ: OpenCV blends them with black.
        steps = step_error(work["stack_shifts"](), 1), step_error(peers.phase_correlate(stack))
        error = np.nanmean(np.abs(work["locate_dej"]() - scan.dej))
        for name, peer, peer_seconds, check in (
            ("stack_shifts", "OpenCV", opencv, "step error {}; peer {}".format(*steps)),
            ("apply_shifts", "OpenCV", warp, "equal to a grey level"),
            ("glcm_features", "scikit-image", seconds["glcm"], "equal"),
            ("texture_features", "libraries", features, "equal where shared"),
            ("locate_dej", "libraries and OpenCV", features + opencv, f"error {error:.2f} µm"),
        ):
            own = warm_seconds(work[name])
            rows.append(
                {
                    "work": f"`{name}`",
                    "device": device,
                    "seconds": own,
                    "Mpx/s": stack.size / 1e6 / own,
                    "peer": peer,
                    "peer seconds": peer_seconds,
                    "ratio": peer_seconds / own,
                    "result": check,
                }
            )
    if "gpu" in devices():
        rows.append(resident_glcm(stack))
    with tempfile.TemporaryDirectory() as folder:
        np.save(saved := Path(folder, "stack.npy"), stack)
        peak = peak_megabytes(
            "import numpy, gpuskin.rcm\n"
            f"gpuskin.rcm.locate_dej(numpy.load({str(saved)!r}), 0.5, 1.5, 'cpu')"
        )
    yield Table(
        "One stack",
        f"""A simulated fair stack of 60×1000×1000 `uint8`, from host memory to host memory. The
        libraries are scikit-image's GLCM, 24 log-Gabor filters by `scipy.fft`, PyWavelets and
        SciPy's moments. `texture_features` computes all {len(ops.FEATURE_NAMES)} features.
        `locate_dej` computes only those that it needs, at 1.25 µm a pixel, and then fits the
        surface, which its peer does not; on the CPU its whole process peaks at {peak:.0f} MB.""",
        rows,
    )
