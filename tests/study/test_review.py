"""The page on which a study is reviewed, in a browser."""

import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

from gpuskin.io.output import write_text, write_volume
from gpuskin.report.page import thumbnail
from gpuskin.report.study import Entry, review_page
from tests.support.browser import downloaded, saved_figure
from tests.support.cli import gpuskin, summary_of
from tests.support.studies import copy_study, make_tree, redone, rows_of


def names(page):
    return page.locator("#results .input > :first-child").all_inner_texts()


def places(page, selector):
    """Return the places in a plot at which its paths start their parts."""
    paths = page.eval_on_selector_all(selector, "paths => paths.map(one => one.getAttribute('d'))")
    return np.array(re.findall(r"M([\d.]+) ([\d.]+)", "".join(paths)), float)


def test_stacks_show_their_junction_and_one_without_is_counted_apart(dark, tmp_path, open_page):
    noise = np.random.default_rng(0).integers(0, 256, (30, 128, 128), np.uint8)
    write_volume(tmp_path / "in/a.tif", dark.stack, dark.pixel_size, dark.z_step)
    write_volume(tmp_path / "in/b.tif", noise, 1, 2)
    out = tmp_path / "out"
    assert "succeeded: 1\nno_junction: 1\n" in gpuskin("rcm", "dej", tmp_path / "in", "-o", out).out
    page = open_page(out / "report.html")
    assert page.locator(".card").all_inner_texts()[0] == "1\nsucceeded"
    assert names(page) == ["b.tif", "a.tif"]
    assert summary_of(out / "b")["reason"] in page.inner_text("#results .input")
    cut = saved_figure(page, "[aria-label='a.tif cut']").astype(int)
    rows = np.nonzero(cut[..., 0] - cut[..., 2] > 150)[0]
    depth = (rows.mean() + 0.5) / len(cut) * len(dark.stack) * dark.z_step - dark.z_step / 2
    assert depth == pytest.approx(np.nanmean(dark.dej[len(dark.dej) // 2]), abs=3)
    assert page.locator("[aria-label='a.tif depth map']").is_visible()


def test_ticks_leave_the_plots_and_come_back_as_a_sheet(tmp_path, open_page):
    texts = {"p1/a.jpg": "x", "p1/=b.jpg": "xxx", "p2/é, c.jpg": "x" * 9, "p2/d.jpg": "odd"}
    tree, out, sheet = make_tree(tmp_path / "in", texts), tmp_path / "out", tmp_path / "sheet.csv"
    sheet.write_text('input,id,group,z_step\np1,007,young,2\np2,-3,"+<b>""old""",\n')
    copy_study([tree], out, sheet=sheet)
    before = rows_of(out)
    page = open_page(out / "report.html")
    assert names(page)[0] == "p2/d.jpg"
    page.select_option("#by", "group")
    plot = "[aria-label='length by group']"
    assert '+<b>"old"' in page.text_content(plot)
    points, medians = (places(page, f"{plot} .{kind}") for kind in ("points", "medians"))
    lowest, highest = points[:, 1].max(), points[:, 1].min()
    assert 1 + 8 * (lowest - medians[:, 1]) / (lowest - highest) == pytest.approx([6, 2], abs=0.05)
    page.hover(plot)
    assert "length" in ElementTree.parse(downloaded(page, "#save >> text=SVG")).find("{*}text").text
    assert saved_figure(page, plot).min() < 100

    x, y = points[points[:, 1].argmin()] * page.locator(plot).bounding_box()["width"] / 280
    page.click(plot, position={"x": x, "y": y})
    assert names(page) == ["p2/é, c.jpg"]
    page.check("#results input")
    assert len(places(page, f"{plot} .points")) == 3
    shutil.copy(downloaded(page, "#download"), sheet)
    assert redone(copy_study([tree], out, sheet=sheet)) == []
    after = rows_of(out)
    assert after[:3] == before[:3]
    assert (after[3]["status"], after[3]["group"]) == ("excluded", before[3]["group"])
    assert open_page(out / "report.html").locator("#results input").last.is_checked()


def test_a_thousand_stacks_are_drawn_a_page_at_a_time(tmp_path, open_page):
    picture = thumbnail("cut", np.zeros((8, 8), np.uint8), (90, 500), stretched=True)
    entries = [
        Entry(
            name=f"stack {n}",
            result=None,
            status="ok",
            notes=[],
            figures={"quality": "check" if n == 700 else "good", "thickness_um": 90 - n / 20},
            spacing={},
            subject={"age": str(n % 60)},
            thumbnails=[picture],
        )
        for n in range(1000)
    ]
    summary = {"command": "rcm dej", "warnings": [], "succeeded": 1000, "failed": 0, "skipped": 0}
    write_text(tmp_path / "report.html", review_page(entries, summary))
    page = open_page(tmp_path / "report.html")
    assert len(places(page, "[aria-label='thickness (µm) by age'] .points")) == 1000
    assert (names(page)[:2], page.locator("canvas").count()) == (["stack 700", "stack 0"], 50)
    page.click("th >> text=thickness")
    page.click("#next")
    assert names(page)[0] == "stack 949"
