"""What this machine can run, and whether its GPU agrees with its CPU."""

import platform
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np

from gpuskin import __version__, ops, rcm
from gpuskin.backend import (
    Array,
    backend_for,
    libraries_used,
    probe_gpu,
    run_skimage,
    thread_count,
    to_host,
)
from gpuskin.backend.cards import visible_cards
from gpuskin.backend.libraries import import_rapids
from gpuskin.backend.limits import free_memory
from gpuskin.backend.timings import cpu_name
from gpuskin.simulate import Microscope, simulate_stack

LIBRARIES = (
    "numpy",
    "scipy",
    "numba",
    "scikit-image",
    "scikit-learn",
    "cupy",
    "numba-cuda",
    "cucim",
    "cuml",
    "dask-cuda",
)
# The GPU libraries are published under a name for each CUDA version.
SUFFIXES = ("", "-cuda13x", "-cuda12x", "-cu13", "-cu12")
TOLERANCES = {
    "shifts_px": 0.02,
    "features_sd": 0.02,
    "dej_um": 0.25,
    "kmeans_share": 0.01,
    "hdbscan_share": 0.01,
    "colour_lab": 0.01,
}
RAPIDS_MODULES = {"cucim": "cucim.skimage.color", "cuml": "cuml.cluster"}


def library_versions() -> dict[str, str | None]:
    """Return each library's installed version, or None, without importing it."""
    installed = {(found.name or "").lower(): found.version for found in metadata.distributions()}
    return {
        name: next((installed[name + end] for end in SUFFIXES if name + end in installed), None)
        for name in LIBRARIES
    }


def _run_choosers(device: str) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Run each stage that has a choice of library. Return the results, and the libraries."""
    random, put = np.random.default_rng(0), backend_for(device).put
    points = put(random.normal(np.repeat([[0, 0], [9, 0], [0, 9]], [200, 150, 100], axis=0)))
    colours = put(random.random((8, 8, 3), np.float32))
    stages: dict[str, Callable[[], Array]] = {
        "kmeans": lambda: ops.kmeans(points, 3)[0],
        "hdbscan": lambda: ops.hdbscan(points, 25),
        "colour and morphology": lambda: run_skimage("color.rgb2lab", colours),
    }
    results, libraries = {}, {"arrays and kernels": backend_for(device).libraries}
    for name, stage in stages.items():
        with libraries_used() as used:
            results[name] = to_host(stage())
        libraries[name] = ", ".join(used)
    return results, libraries


def self_check() -> dict[str, Any]:
    """Run small simulated inputs on the CPU and the GPU, and compare what they find."""
    scan = simulate_stack("dark", Microscope(size=200, slices=30, pixel_size=1, z_step=3))
    cpu, gpu = (
        rcm.locate_dej(scan.stack, scan.pixel_size, scan.z_step, device)
        for device in ("cpu", "gpu")
    )
    expected = ops.texture_features(scan.stack).values
    found = to_host(ops.texture_features(backend_for("gpu").put(scan.stack)).values)
    on_cpu, on_gpu = (_run_choosers(device)[0] for device in ("cpu", "gpu"))
    gaps = {stage: np.abs(on_cpu[stage] - on_gpu[stage]) for stage in on_cpu}
    differences = {
        "shifts_px": float(np.abs(cpu.shifts - gpu.shifts).max()),
        "features_sd": float((np.abs(found - expected) / expected.std(axis=(0, 1, 2))).max()),
        "dej_um": float(np.nanmean(np.abs(cpu.dej - gpu.dej))),
        "kmeans_share": float(np.mean(gaps["kmeans"] > 0)),
        "hdbscan_share": float(np.mean(gaps["hdbscan"] > 0)),
        "colour_lab": float(gaps["colour and morphology"].max()),
    }
    passed = all(differences[name] <= limit for name, limit in TOLERANCES.items())
    return {"passed": passed, "differences": differences, "tolerances": TOLERANCES}


def diagnose() -> dict[str, Any]:
    """Return the devices and libraries found, and the self-check if there is a GPU to check."""
    gpu = probe_gpu()
    device = "gpu" if gpu.state == "ready" else "cpu"
    modules = RAPIDS_MODULES if device == "gpu" else {}
    causes = {name: import_rapids(module)[1] for name, module in modules.items()}
    visible = [
        {"name": card.name, "gb": round(card.memory / 2**30), "exclusive": card.exclusive}
        for card in visible_cards()
    ]
    return {
        "version": __version__,
        "python": platform.python_version(),
        "device": device,
        "cpu": {
            "name": cpu_name(),
            "machine": platform.machine(),
            "threads": thread_count(),
            "free_gb": round(free_memory() / 2**30, 1),
        },
        "gpu": {"state": gpu.state, "detail": gpu.detail, "visible": visible},
        "libraries": library_versions(),
        "unusable": {name: cause for name, cause in causes.items() if cause},
        "stages": _run_choosers(device)[1],
        "self_check": self_check() if device == "gpu" else None,
    }
