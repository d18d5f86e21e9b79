"""What this machine can run, and whether its GPU agrees with its CPU."""

import platform
from importlib import metadata
from typing import Any

import numpy as np

from gpuskin import __version__, ops, rcm
from gpuskin.backend import backend_for, probe_gpu, thread_count, to_host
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
TOLERANCES = {"shifts_px": 0.02, "features_sd": 0.02, "dej_um": 0.25}


def library_versions() -> dict[str, str | None]:
    """Return each library's installed version, or None, without importing it."""
    installed = {(found.name or "").lower(): found.version for found in metadata.distributions()}
    return {
        name: next((installed[name + end] for end in SUFFIXES if name + end in installed), None)
        for name in LIBRARIES
    }


def self_check() -> dict[str, Any]:
    """Run a small simulated stack on the CPU and the GPU, and compare what they find."""
    scan = simulate_stack("dark", Microscope(size=200, slices=30, pixel_size=1, z_step=3))
    cpu, gpu = (
        rcm.locate_dej(scan.stack, scan.pixel_size, scan.z_step, device)
        for device in ("cpu", "gpu")
    )
    expected = ops.texture_features(scan.stack).values
    found = to_host(ops.texture_features(backend_for("gpu").put(scan.stack)).values)
    differences = {
        "shifts_px": float(np.abs(cpu.shifts - gpu.shifts).max()),
        "features_sd": float((np.abs(found - expected) / expected.std(axis=(0, 1, 2))).max()),
        "dej_um": float(np.nanmean(np.abs(cpu.dej - gpu.dej))),
    }
    passed = all(differences[name] <= limit for name, limit in TOLERANCES.items())
    return {"passed": passed, "differences": differences, "tolerances": TOLERANCES}


def diagnose() -> dict[str, Any]:
    """Return the devices and libraries found, and the self-check if there is a GPU to check."""
    gpu = probe_gpu()
    return {
        "version": __version__,
        "python": platform.python_version(),
        "device": "gpu" if gpu.state == "ready" else "cpu",
        "cpu": {"machine": platform.machine(), "threads": thread_count()},
        "gpu": {"state": gpu.state, "detail": gpu.detail},
        "libraries": library_versions(),
        "self_check": self_check() if gpu.state == "ready" else None,
    }
