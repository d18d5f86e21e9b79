"""The operations on one RCM stack, and the whole DEJ method, beside the usual libraries."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.harness import Table, devices, peak_megabytes, timed, warm_seconds
from gpuskin import ops, rcm
from gpuskin.backend import backend_for, to_host
from gpuskin.simulate import Microscope, simulate_stack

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


def run():
    scan = simulate_stack("fair", Microscope(size=1000, slices=60))
    stack = scan.stack
    expected, seconds = {}, {}
    for name in ("glcm", "log_gabor", "wavelet", "moments"):
        getattr(peers, name)(stack[:1])
        expected[name], seconds[name] = timed(lambda name=name: getattr(peers, name)(stack))
    features, opencv = sum(seconds.values()), warm_seconds(lambda: peers.phase_correlate(stack), 3)

    def step_error(shifts):
        errors = np.hypot(*np.diff(shifts - scan.shifts, axis=0).T)
        return f"{np.median(errors):.2f} px median, {errors.max():.2f} worst"

    rows = []
    for device in devices():
        check_features(stack, device, expected)
        put = backend_for(device).put
        work = {
            "stack_shifts": lambda put=put: to_host(ops.stack_shifts(put(stack))),
            "glcm_features": lambda put=put: to_host(ops.glcm_features(put(stack))),
            "texture_features": lambda put=put: to_host(ops.texture_features(put(stack)).values),
            "locate_dej": lambda device=device: rcm.locate_dej(stack, 0.5, 1.5, device).dej,
        }
        steps = step_error(work["stack_shifts"]()), step_error(peers.phase_correlate(stack))
        error = np.nanmean(np.abs(work["locate_dej"]() - scan.dej))
        for name, peer, peer_seconds, check in (
            ("stack_shifts", "OpenCV", opencv, "step error {}; peer {}".format(*steps)),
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
