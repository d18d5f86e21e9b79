"""What the jobs ask of a GPU. On a real one, launches and compiling cost more than the work."""

import pytest

from tests.mockgpu.count import count

LIMITS = {
    "dej": {"launches": 600, "kernels": 80, "slow": 2},
    "live": {"launches": 200, "late": 0, "slow": 0},
    "stitch": {"launches": 1000, "slow": 2},
    "mosaic_texture": {"downloads": 1},
}


@pytest.mark.gpu
@pytest.mark.parametrize("job", LIMITS)
def test_a_job_keeps_within_its_counts(mock_gpu, job):
    counts = count(job)
    assert counts.launches > 0
    assert counts.careless == 0
    assert all(getattr(counts, kind) <= limit for kind, limit in LIMITS[job].items()), counts
