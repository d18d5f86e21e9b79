import sys

import numpy as np
import pytest
import skimage

from gpuskin.backend import libraries_used, rapids, run_skimage, thread_map
from gpuskin.backend.libraries import import_rapids
from tests.support import strict_gpu

COLOURS = np.random.default_rng(0).random((12, 14, 3), np.float32)
MASK, CROSS = COLOURS[..., 0] > 0.4, skimage.morphology.diamond(1)


@pytest.mark.parametrize("with_rapids", [True, False])
def test_results_equal_scikit_images_and_stay_on_the_device(cupy, with_rapids):
    if not with_rapids:
        strict_gpu.remove_rapids()
    colours, mask = cupy.asarray(COLOURS), cupy.asarray(MASK)
    with libraries_used() as used:
        lab = run_skimage("color.rgb2lab", colours)
        smooth = run_skimage("filters.gaussian", colours, sigma=1, channel_axis=-1)
        opened = run_skimage("morphology.opening", mask, CROSS)
        labels, count = run_skimage("measure.label", mask, return_num=True, connectivity=1)
    np.testing.assert_allclose(lab.get(), skimage.color.rgb2lab(COLOURS), atol=0.01)
    expected = skimage.filters.gaussian(COLOURS, sigma=1, channel_axis=-1)
    np.testing.assert_allclose(smooth.get(), expected, atol=1e-5)
    np.testing.assert_array_equal(opened.get(), skimage.morphology.opening(MASK, CROSS))
    assert int(count) == labels.get().max() == skimage.measure.label(MASK, connectivity=1).max()
    assert used == ["cucim" if rapids("cucim.skimage.color") else "scikit-image (on the CPU)"]


def test_cucim_keeps_the_pixels_on_the_device(stand_in):
    import cupy

    run_skimage("color.rgb2lab", cupy.asarray(COLOURS))
    assert stand_in.downloads == 0


def test_what_cucim_lacks_runs_on_the_cpu(stand_in):
    import cupy

    with libraries_used() as used:
        run_skimage("graph.route_through_array", cupy.asarray(COLOURS[..., 0]), (0, 0), (3, 3))
    assert used == ["scikit-image (on the CPU)"]


def test_libraries_are_recorded_across_threads_and_nested_blocks(monkeypatch):
    monkeypatch.setenv("GPUSKIN_THREADS", "2")
    with libraries_used() as outer:
        with libraries_used() as inner:
            thread_map(lambda image: run_skimage("color.rgb2gray", image), [COLOURS] * 4)
        with libraries_used() as idle:
            pass
    assert (outer, inner, idle) == (["scikit-image"], ["scikit-image"], [])


def test_a_broken_rapids_is_reported_and_cupy_keeps_its_pool(
    stand_in, tmp_path, monkeypatch, caplog
):
    source = "import cupy; cupy.cuda.set_allocator('plain'); raise OSError('libcuml.so:\\n gone')"
    (tmp_path / "cuml.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules["cuml"], sys.modules["cuml.cluster"]
    try:
        assert import_rapids("cuml.cluster") == (None, "OSError: libcuml.so: gone")
    finally:
        sys.modules.update({"cuml": None, "cuml.cluster": None})
    assert "libcuml.so: gone" in caplog.text
    assert stand_in.allocator == "pool"
