"""The order of slices, from their files' names."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gpuskin.errors import InputError
from gpuskin.io.notes import noting
from gpuskin.io.numbering import number_slices
from gpuskin.io.stacks import read_stack

STACK = np.random.default_rng(0).integers(0, 256, (12, 64, 64), np.uint8)
STACK[0] //= 20  # It starts above the skin.


def clock(form, start, steps=(2,)):
    seconds = itertools.accumulate(itertools.islice(itertools.cycle(steps), 39), initial=start)
    return [form.format(s // 3600 % 24, s // 60 % 60, s % 60) for s in seconds]


@pytest.mark.parametrize(
    "names",
    [
        clock("scan_{}-{:02}-{:02}", 36_860),
        clock("scan_{}-{:02}-{:02}", 35_980, (2, 2, 3)),
        clock("2024-05-01 {:02}.{:02}.{:02}", 86_380),
        clock("2024-05-01-{:02}-{:02}-{:02}", 36_860),
        clock("IMG_20240501_{:02}{:02}{:02}", 36_860, (1, 2)),
        clock("20240501{:02}{:02}{:02}", 36_860),
        clock("{}h{:02}m{:02}s", 36_860),
        clock("12.10.24 {:02}.{:02}.{:02}", 46_770),
        clock("241012{:02}{:02}{:02}", 46_770),
        [f"z{7 - 3 * i}um" for i in range(20)],
        [f"z{3 * i - 7}".replace("-", "–") for i in range(20)],
        [f"10-14-{20 + i // 3}.{i % 3 * 333:03}" for i in range(20)],
        [str(1_714_558_460_000 + 900 * i + i % 3 * 100) for i in range(20)],
        [f"z{3 * i - 7}um" for i in range(20)],
        [f"z_{1.5 * i - 3:+.1f}" for i in range(20)],
        [f"slice-{i - 2}" for i in range(20)],
        [f"z{1.5 * i - 3:.1f}".replace("-", "m").replace(".", "p") for i in range(20)],
        [f"slice-{i}" for i in range(20)],
        [f"z{-3 * i}" for i in range(20)],
        [f"{7 + i % 3}mW_{i}" for i in range(20)],
        [f"img{i:03}_{int(1.5 * i)}um" for i in range(20)],
        [f"img{i:03}_z{1.524 * i:.1f}" for i in range(40)],
        [f"img{i:03}_z{-3 * i}_{1.1**i:.2f}mW" for i in range(20)],
        [f"img{i:03}_{min(5 + i, 22)}mW" for i in range(20)],
        [f"{3 * i}um_{i}_id{i**3 * 7919 % 10007}" for i in range(20)],
        [f"{i}_10-14-{i + i // 9 * 9:02}" for i in range(20)],
        [f"{i:06}" for i in range(100)],
        [f"2024-05-01-{i:02}" for i in range(70)],
    ],
    ids=lambda names: names[1],
)
def test_names_give_the_order(tmp_path, names):
    files = [tmp_path / f"{name}.png" for name in names]
    with noting():
        assert number_slices(sorted(files)) == dict(enumerate(files))


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["slice", "slice (2)", "slice (3)"], "may be the first"),
        (["slice", "slice1", "slice2"], "may be the first"),
        (["IMG_9998", "IMG_9999", "IMG_0000"], "not numbered evenly"),
        (["p4", "p4_2", "p4_3"], "may be the first"),
        (["14-56", "14-58", "15-00", "15-02"], "two orders"),
        (["10-14-20", *(f"10-14-{i}" for i in range(24, 46, 2))], "missing between"),
        (["t1456", "t1458", "t1500", "t1502"], "not numbered evenly"),
        (["59-56", "59-58", "00-00", "00-02"], "two orders"),
        (["12h58m", "12h59m", "01h00m", "01h01m"], "two orders"),
        (["a", "b"], "same slice number, or none"),
    ],
)
def test_names_that_leave_the_order_in_doubt_are_refused(tmp_path, names, cause):
    for name in names:
        Image.fromarray(STACK[1]).save(tmp_path / f"{name}.png")
    with noting(), pytest.raises(InputError, match=cause):
        read_stack(tmp_path)


SKIPS_ONE = [0, 1, 2, 3, *range(5, 13)]


@pytest.mark.parametrize(
    "names",
    [
        [f"img{i}_z{33 - 3 * i}" for i in range(12)],
        [f"img{i:03}_{3 * at}um" for i, at in enumerate(SKIPS_ONE)],
        [f"{1.5 * at}um_img{i:03}" for i, at in enumerate(SKIPS_ONE)],
        [f"img{i:03}_frame{at + 50}" for i, at in enumerate(SKIPS_ONE)],
        [f"img{i:03}_z{3 * (i - (i > 4))}" for i in range(12)],
        [f"img{i:03}_z{3 * i + 3 * max(i - 6, 0)}" for i in range(12)],
        [f"img{i:03}_frame{i - (i > 4)}" for i in range(12)],
        [f"img{i:03}_slice{i % 6}" for i in range(12)],
        [f"img{i:03}_ch{i % 2}" for i in range(12)],
        [f"stack{i // 6 + 1}_{i:03}" for i in range(12)],
        [f"img{i:03}_10-14-{(i + 3) % 12:02}" for i in range(12)],
        clock("scan_{}-{:02}-{:02}", 35_980, (1, 2, 2, 3))[:12],
        clock("scan_{}-{:02}-{:02}", 35_980, (2, 3, 2, 3, 2, 200))[:12],
    ],
    ids=lambda names: names[5],
)
def test_numbers_that_disagree_are_refused_unless_the_user_decides(tmp_path, names):
    for name, pixels in zip(names, STACK, strict=True):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    with pytest.raises(InputError, match="--as-numbered"):
        read_stack(tmp_path)
    np.testing.assert_array_equal(read_stack(tmp_path, as_numbered=True).pixels, STACK)


@pytest.mark.parametrize("step", [0.76, 1.1, 1.52, 1.9, 3.05, 4.56])
def test_depths_in_whole_um_agree_with_the_counter(step):
    def named(slices):
        return [Path(f"img{i:03}_{step * index:.0f}um.bmp") for i, index in enumerate(slices)]

    assert number_slices(files := named(range(60))) == dict(enumerate(files))
    with pytest.raises(InputError, match="disagree"):
        number_slices(named([*range(30), *range(31, 60)]))


@pytest.mark.parametrize(
    "name",
    [
        lambda i: f"img{i:03}_gain{500 + 10 * min(i, 32)}",
        lambda i: f"img{i:03}_{(30 + i) // 60:02}m{(30 + i) % 60:02}s",
        lambda i: f"10-00-{int(1.1 * i):02}",
    ],
)
def test_a_gain_or_a_clock_in_the_names_hides_no_slice(name):
    files = [Path(f"{name(index)}.bmp") for index in range(40)]
    assert number_slices(files) == dict(enumerate(files))


def test_rounded_depths_in_names_leave_no_false_gap(tmp_path):
    files = [tmp_path / f"z {1.524 * index:.1f} um.bmp" for index in range(60)]
    assert number_slices(files) == dict(enumerate(files))
    assert set(range(60)) - set(number_slices(files[:40] + files[41:])) == {40}


@given(st.integers(0, 500), st.sampled_from([1, 2, 10, 1.5, 1.524]), st.integers(2, 40), st.data())
def test_evenly_numbered_names_are_put_in_order(tmp_path_factory, first, step, count, data):
    folder = tmp_path_factory.getbasetemp()
    files = [folder / f"P7 z{first + step * index:g}um.bmp" for index in range(count)]
    assert number_slices(data.draw(st.permutations(files))) == dict(enumerate(files))
