import io
import time

import numpy as np
import pytest
from PIL import Image

from gpuskin.io import watch
from gpuskin.io.stacks import read_stack
from tests.support.dicom import save_dicom

FRAMES = np.random.default_rng(0).integers(0, 256, (6, 64, 64), np.uint8)


def content(index, kind="BMP"):
    file = io.BytesIO()
    Image.fromarray(FRAMES[index]).save(file, kind)
    return file.getvalue()


def drain(watcher):
    arrivals = []
    while (arrival := watcher.poll()) or watcher.pending:
        arrivals += [arrival] if arrival else []
        time.sleep(0.005)
    return arrivals


def indices(watcher):
    arrivals = drain(watcher)
    for arrival in arrivals:
        np.testing.assert_array_equal(arrival.pixels, FRAMES[arrival.index] * bool(arrival.path))
    return [arrival.index for arrival in arrivals]


@pytest.mark.parametrize("kind", ["BMP", "PNG", "TIFF"])
def test_a_half_written_file_is_read_once_when_whole(tmp_path, kind):
    watcher = watch.SliceWatcher(tmp_path)
    for index in range(2):
        whole, path = content(index, kind), tmp_path / f"v{index}.{kind}"
        for size in (0, 20, len(whole) // 2):
            path.write_bytes(whole[:size])
            assert indices(watcher) == []
            assert path.name in str(watcher.problem)
        path.write_bytes(whole)
        assert indices(watcher) == [index]
        assert watcher.problem is None


def test_a_burst_comes_out_in_order_and_a_gap_is_waited_for(tmp_path):
    watcher = watch.SliceWatcher(tmp_path)
    (tmp_path / "overview.bmp").write_bytes(content(5))
    assert (indices(watcher), watcher.problem) == ([], None)
    for index in (4, 0, 3, 1):
        (tmp_path / f"{index + 8}.bmp").write_bytes(content(index))
    assert indices(watcher) == [0, 1]
    assert "missing between 9.bmp and 11.bmp" in str(watcher.problem)
    (tmp_path / "10.bmp").write_bytes(content(2))
    assert indices(watcher) == [2, 3, 4]


def test_dicom_slices_come_by_their_depths_with_the_offline_spacing(tmp_path):
    watcher, taken = watch.SliceWatcher(tmp_path), []
    for index, name in enumerate("cadb"):
        depth = 0.003 * index + 2e-5 * (index == 3)
        path = save_dicom(tmp_path / f"{name}.dcm", FRAMES[[index]], ImageAcquisitionDepth=depth)
        whole = path.read_bytes()
        path.write_bytes(whole[:200])
        assert indices(watcher) == []
        path.write_bytes(whole)
        taken.append(indices(watcher))
    assert taken == [[], [0, 1], [2], [3]]
    assert watcher.start == 0
    watcher.restart_if_step_changed()
    assert [arrival.spacing for arrival in drain(watcher)] == [read_stack(tmp_path).spacing] * 4


def test_a_gap_is_filled_on_request(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "GAP_SECONDS", 0.1)
    for index in (0, 1, 3):
        (tmp_path / f"{index}.bmp").write_bytes(content(index))
    assert indices(watch.SliceWatcher(tmp_path, fill_gaps=True)) == [0, 1, 2, 3]


def test_a_file_that_was_sized_first_and_filled_later_is_read_again(tmp_path):
    whole, watcher = content(1), watch.SliceWatcher(tmp_path)
    (tmp_path / "0.bmp").write_bytes(content(0))
    (tmp_path / "1.bmp").write_bytes(whole[:2000].ljust(len(whole), b"\0"))
    drain(watcher)
    (tmp_path / "1.bmp").write_bytes(whole)
    assert indices(watcher) == [0, 1]


def test_a_file_finished_between_the_scan_and_the_read_is_handed_out_once(tmp_path, monkeypatch):
    file = tmp_path / "v0000000.bmp"
    Image.new("L", (64, 64), 7).save(file)
    rest = [file.read_bytes()]
    file.write_bytes(rest[0][:2000])
    reader = watch.SliceReader

    def finish_and_read(path):
        if rest:
            file.write_bytes(rest.pop())
        return reader(path)

    monkeypatch.setattr(watch, "SliceReader", finish_and_read)
    monkeypatch.setattr(watch, "SETTLE_SECONDS", 0)
    watcher = watch.SliceWatcher(tmp_path)
    assert [arrival.index for _ in range(4) if (arrival := watcher.poll())] == [0]


def test_a_file_under_a_temporary_name_is_handed_out_once(tmp_path):
    watcher, taken = watch.SliceWatcher(tmp_path), []
    for index, name in enumerate(["tmp9x_4", "a3f0c1", "~zq", "tmp0"]):
        (temporary := tmp_path / f"{name}.bmp").write_bytes(content(index))
        for _ in range(4):
            taken += [arrival.index] if (arrival := watcher.poll()) else []
            time.sleep(watch.SETTLE_SECONDS / 2)
        temporary.rename(tmp_path / f"v{index}.bmp")
        taken += indices(watcher)
    assert taken == [0, 1, 2, 3]


def test_slices_that_are_moved_away_during_the_scan_keep_their_places(tmp_path):
    watcher, taken = watch.SliceWatcher(tmp_path), []
    for index in range(6):
        (tmp_path / f"v{index}.bmp").write_bytes(content(index))
        taken += indices(watcher)
        (tmp_path / f"v{index - 1}.bmp").unlink(missing_ok=True)
    assert taken == [*range(6)]
