"""The cores, memory and GPUs that a job may use."""

import ctypes
import os
import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gpuskin.backend import cards, limits, probe_gpu, thread_count
from tests.support import strict_gpu
from tests.support.studies import make_tree

GB = 1 << 30
CGROUPS = {
    "version 2 under SLURM, whose limits are the job's": (
        "0::/slurm/job_7/step_0/task_0",
        {
            "slurm/job_7/cpu.max": "350000 100000\n",
            "slurm/job_7/memory.max": f"{8 * GB}\n",
            "slurm/job_7/memory.current": f"{7 * GB}\n",
            "slurm/job_7/memory.stat": f"anon {2 * GB}\ninactive_file {5 * GB}\n",
            "slurm/job_7/step_0/task_0/cpu.max": "max 100000\n",
            "slurm/job_7/step_0/task_0/memory.max": "max\n",
        },
        (4, 6 * GB),
    ),
    "version 1 in a container, which sees its own group as the root": (
        "4:memory:/docker/f00\n2:cpu,cpuacct:/docker/f00\n1:name=systemd:/docker/f00",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": "200000\n",
            "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            "memory/memory.limit_in_bytes": f"{4 * GB}\n",
            "memory/memory.usage_in_bytes": f"{2 * GB}\n",
            "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB}\n",
        },
        (2, 3 * GB),
    ),
    "a sandbox, which has a limit but no memory.stat": (
        "0::/",
        {"memory.max": f"{4 * GB}\n", "memory.current": f"{GB}\n"},
        (48, 3 * GB),
    ),
    "no limits": (
        "1:cpu:/",
        {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"},
        (48, 200 * GB),
    ),
}


@pytest.mark.parametrize("case", CGROUPS)
def test_the_tightest_of_affinity_and_cgroups_holds(case, tmp_path, monkeypatch):
    own, files, expected = CGROUPS[case]
    make_tree(tmp_path, files | {"own": own})
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "_core_quotas", limits._core_quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(48), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=200 * GB))
    monkeypatch.delenv("GPUSKIN_THREADS", raising=False)
    assert (thread_count(), limits.free_memory()) == expected
    monkeypatch.setenv("GPUSKIN_THREADS", "3")
    assert thread_count() == 3


@pytest.mark.parametrize(
    ("capability", "driver", "runtime", "said"),
    [
        ((7, 0), 13000, 13000, "Tesla, of compute capability 7.0; uninstall cupy-cuda13x"),
        ((8, 0), 12080, 13000, "too old for CUDA 13; uninstall cupy-cuda13x"),
        ((7, 0), 13000, 12090, "Stand-in"),
        ((7, 5), 13000, 13000, "Stand-in"),
    ],
)
def test_what_cuda_13_has_dropped_is_sent_to_cuda_12(
    stand_in, monkeypatch, capability, driver, runtime, said
):
    card = strict_gpu.CARD._replace(name="Tesla", capability=capability)
    monkeypatch.setattr(cards, "_ask_driver", lambda: (card,))
    versions = sys.modules["cupy"].cuda.runtime
    versions.driverGetVersion, versions.runtimeGetVersion = lambda: driver, lambda: runtime
    assert said in probe_gpu().detail


@pytest.mark.parametrize(("status", "expected"), [(0, 3 * GB), (4, 8 * GB)])
def test_a_cards_free_memory_is_the_drivers_figure_if_it_gives_one(monkeypatch, status, expected):
    def memory_info(handle, memory):
        memory[:] = 8 * GB, 3 * GB, 5 * GB
        return status

    nvml = SimpleNamespace(
        nvmlInit_v2=int,
        nvmlShutdown=int,
        nvmlDeviceGetHandleByPciBusId_v2=lambda bus, handle: 0,
        nvmlDeviceGetMemoryInfo=memory_info,
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: nvml)
    assert cards.free_card_memory(strict_gpu.CARD) == expected


@pytest.mark.gpu
def test_listing_the_cards_creates_no_context(mock_gpu, pytestconfig):
    script = (
        "import ctypes; from tests import mockgpu; driver = mockgpu.install().lib\n"
        "from gpuskin.backend import cards, devices\n"
        "found, context = cards.visible_cards(), ctypes.c_uint64(7)\n"
        "devices.expected_choice('gpu'); driver.cuCtxGetCurrent(ctypes.byref(context))\n"
        "print(context.value, *found[1][:5])"
    )
    variables = os.environ | {"MOCKGPU_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "5,GPU-7f"}
    said = subprocess.check_output(
        [sys.executable, "-c", script], env=variables, cwd=pytestconfig.rootpath, text=True
    )
    assert said.strip() == f"0 GPU-7f Mock H100 (9, 0) {80 * GB} False"


KEPT_AFTER_AN_ARRAY = """
import concurrent.futures, numpy, psutil
from gpuskin.backend.heap import reuse_freed_memory
reuse_freed_memory()
before = psutil.Process().memory_info().rss
concurrent.futures.ThreadPoolExecutor().submit(lambda: numpy.ones(80 << 20, "u1").size).result()
print(psutil.Process().memory_info().rss - before >> 20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is set up")
def test_a_large_array_that_a_thread_frees_is_kept_for_the_next():
    assert 75 < int(subprocess.check_output([sys.executable, "-c", KEPT_AFTER_AN_ARRAY])) < 100
