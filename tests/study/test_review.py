"""The page on which a study is reviewed, in a browser."""

import csv
import re
import shutil
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from gpuskin.io.output import write_text, write_volume
from gpuskin.report.page import thumbnail
from gpuskin.report.study import Entry, UserSheet, review_page
from tests.support.browser import downloaded, has_colour, saved_figure
from tests.support.cli import gpuskin, summary_of
from tests.support.studies import copy_study, make_tree, redone, rows_of

PICTURE = thumbnail("cut", np.zeros((8, 8), np.uint8), (90, 500), stretched=True)
TEXT_BOXES = """plot => [...plot.querySelectorAll("text")].map(text => {
    const {x, y, width, height} = text.getBBox();
    return [text.textContent, x, y + 2, x + width, y + height - 2];
})"""


def entry(name, subject=None, status="ok", notes=(), **figures):
    return Entry(
        name=name,
        result="other.html",
        status=status,
        notes=notes,
        figures=figures,
        subject=subject or {},
        thumbnails=[PICTURE],
    )


def review(folder, entries, **options):
    summary = {"command": "rcm dej", "warnings": [], "succeeded": 1, "failed": 0, "skipped": 0}
    write_text(folder / "other.html", "<link rel=icon href=data:,>A stack's report")
    write_text(folder / "report.html", review_page(entries, summary, **options))
    return folder / "report.html"


def names(page, rows="tr"):
    return page.locator(f"#results {rows} .input > :first-child").all_inner_texts()


def ticked(page):
    return names(page, "tr:has(:checked)")


def sheet_of(page):
    return list(csv.reader(downloaded(page, "#download").read_text("utf-8-sig").splitlines()))


def places(page, selector):
    """Return the places in a plot at which its paths start their parts."""
    paths = page.eval_on_selector_all(selector, "paths => paths.map(one => one.getAttribute('d'))")
    return np.array(re.findall(r"M([\d.]+) ([\d.]+)", "".join(paths)), float)


def click_on_point(page, plot, place):
    x, y = place * page.locator(plot).bounding_box()["width"] / 280
    page.click(plot, position={"x": x, "y": y})


def test_stacks_show_their_junction_and_one_without_is_counted_apart(dark, tmp_path, open_page):
    noise = np.random.default_rng(0).integers(0, 256, (30, 128, 128), np.uint8)
    write_volume(tmp_path / "in/a.tif", dark.stack, dark.pixel_size, dark.z_step)
    write_volume(tmp_path / "in/b.tif", noise, 1, 2)
    out = tmp_path / "out"
    assert "succeeded: 1\nno_junction: 1\n" in gpuskin("rcm", "dej", tmp_path / "in", "-o", out).out
    page = open_page(out / "report.html")
    assert page.locator(".card").all_inner_texts()[0] == "1\nsucceeded"
    assert [name[-5:] for name in names(page)] == ["b.tif", "a.tif"]
    assert summary_of(out / "b")["reason"] in page.inner_text("#results .input")
    assert "skin" not in page.inner_text("#results thead")
    cut = saved_figure(page, "[aria-label='a.tif cut']").astype(int)
    cut, caption = np.split(
        cut, [page.eval_on_selector("[aria-label='a.tif cut']", "c => c.height")]
    )
    assert has_colour(caption, "#ffd633").any() and has_colour(caption, "#4da3ff").any()
    rows = np.nonzero(cut[..., 0] - cut[..., 2] > 150)[0]
    depth = (rows.mean() + 0.5) / len(cut) * len(dark.stack) * dark.z_step - dark.z_step / 2
    assert depth == pytest.approx(np.nanmean(dark.dej[len(dark.dej) // 2]), abs=3)

    page.check("[aria-label='Exclude a.tif']")
    sheet = shutil.copy(downloaded(page, "#download"), tmp_path / "sheet.csv")
    gpuskin("rcm", "dej", tmp_path / "in", "--sheet", sheet, "-o", out)
    page.reload()
    assert page.locator("tr:has(.excluded) [aria-label='a.tif depth map']").is_visible()
    page.click("tr:has(.excluded) a")
    assert page.inner_text("h1") == "a.tif"
    page.click("text=Back to the study")
    assert page.url == (out / "report.html").as_uri()


def test_plots_show_medians_and_ticks_leave_them(tmp_path, open_page):
    texts = {"p1/a.jpg": "x", "p1/=b.jpg": "xxx", "p2/é, c.jpg": "x" * 9, "p2/d.jpg": "odd"}
    tree, out, sheet = make_tree(tmp_path / "in", texts), tmp_path / "out", tmp_path / "sheet.csv"
    sheet.write_text('input,id,group,z_step\np1,007,young,2\np2,-3,"+<b>""old""",\n')
    copy_study([tree], out, sheet=sheet)
    page = open_page(out / "report.html")
    assert names(page)[0] == "p2/d.jpg"
    page.select_option("#by", "group")
    plot = "[aria-label='length by group']"
    assert '+<b>"old"' in page.text_content(plot)
    points, medians = (places(page, f"{plot} .{kind}") for kind in ("points", "medians"))
    lowest, highest = points[:, 1].max(), points[:, 1].min()
    assert 1 + 8 * (lowest - medians[:, 1]) / (lowest - highest) == pytest.approx([6, 2], abs=0.05)
    page.hover(plot)
    saved = "".join(ElementTree.parse(downloaded(page, "#save >> text=SVG")).getroot().itertext())
    assert "length" in saved and "median" in saved
    assert saved_figure(page, plot).min() < 100

    click_on_point(page, plot, points[points[:, 1].argmin()])
    assert names(page) == ["p2/é, c.jpg"]
    page.check("#results input")
    assert len(places(page, f"{plot} .points")) == 3


def test_a_downloaded_sheet_excludes_and_still_serves_later_subjects(tmp_path, open_page):
    tree = make_tree(tmp_path / "in", ["p1/a.jpg", "p1/=b.jpg", "p2/é, c.jpg"])
    out, sheet = tmp_path / "out", tmp_path / "sheet.csv"
    sheet.write_text('input;id;group;z_step\np1;007;young;2,5\np2;-3;"+<b>""old""";\np3;9;late;3\n')
    copy_study([tree], out, sheet=sheet)
    before = rows_of(out)
    page = open_page(out / "report.html")
    assert sorted(names(page)) == sorted(
        str(Path(row["input"]).relative_to(tree)) for row in before
    )
    page.check("[aria-label='Exclude p1/=b.jpg']")
    shutil.copy(downloaded(page, "#download"), sheet)
    make_tree(tree, ["p1/new.jpg", "p3/new.jpg"])
    assert redone(copy_study([tree], out, sheet=sheet)) == ["p1/new.jpg", "p3/new.jpg"]
    excluded, kept, new, other, late = rows_of(out)
    assert (excluded["status"], excluded["id"], [kept, other]) == ("excluded", "007", before[1:])
    assert (new["status"], new["group"], late["group"]) == ("ok", "young", "late")
    page.reload()
    assert (ticked(page), page.inner_text("#ticked")) == ([str(Path("p1/=b.jpg"))], "1 ticked")
    page.uncheck("[aria-label='Exclude p1/=b.jpg']")
    shutil.copy(downloaded(page, "#download"), sheet)
    assert redone(copy_study([tree], out, sheet=sheet)) == []
    assert rows_of(out)[0] == before[0]


def test_the_review_outlasts_back_a_reload_and_a_later_run(tmp_path, open_page):
    entries = [
        entry(f"stack {name}", {"arm": name, "site": f"by {name}"}, depth_um=depth)
        for depth, name in enumerate("abc")
    ]
    page = open_page(review(tmp_path, entries))
    for _ in range(2):
        page.click("th >> text=depth")
    page.select_option("#by", "site")
    page.check("[aria-label='Exclude stack c']")
    page.fill("#find", "stack ")
    page.click("text=stack b")
    for again in (page.go_back, page.reload):
        again()
        assert (names(page), ticked(page)) == (["stack c", "stack b", "stack a"], ["stack c"])
        assert (page.input_value("#by"), page.input_value("#find")) == ("site", "stack ")
        assert len(places(page, "[aria-label='depth (µm) by site'] .points")) == 2
        assert sheet_of(page) == [["input", "exclude"], ["stack c", "yes"]]
    assert "stack" not in page.evaluate("JSON.stringify(Object.values(localStorage))")

    other = open_page(review(tmp_path, [entry("new", depth_um=9), *entries]))
    assert ticked(other) == ["stack c"]
    other.click("#undo")
    page.get_by_text("0 ticked").wait_for()
    other.check("[aria-label='Exclude new']")
    page.check("[aria-label='Exclude stack a']")  # This tab still shows the earlier run.
    other.get_by_text("2 ticked").wait_for(timeout=5000)
    assert ticked(open_page(review(tmp_path / "another study", [entry("new")]))) == []


def test_the_sheet_keeps_the_users_rows_and_only_adds_exclusions(tmp_path, open_page):
    rows = [["young", "ann", ""], ["", "ann/2", "no"], ["old", "bob", "x"], ["-1,5", "later", ""]]
    header = ["group", "Input", "Excluded"]
    sheet = UserSheet(
        header=header, rows=rows, input_column=1, exclude_column=2, rows_of={"ann/2": [1]}
    )
    entries = [entry("ann/1"), entry("ann/2"), entry("bob/1", status="excluded")]
    page = open_page(review(tmp_path, entries, sheet=sheet))
    assert sheet_of(page) == [header, *rows]
    for name in ("ann/1", "ann/2", "bob/1"):
        page.click(f"[aria-label='Exclude {name}']")
    rows[1][2] = "yes"
    assert sheet_of(page) == [header, *rows, ["", "ann/1", "yes"], ["", "bob/1", "no"]]


@pytest.mark.parametrize("count", [4, 9])
def test_every_group_is_named_in_full(tmp_path, open_page, count):
    groups = [f"treatment with cream {n}" for n in range(count - 1)] + ["W" * 60]
    entries = [entry(f"s{n}", {"arm": groups[n % count]}, depth_um=n) for n in range(2 * count)]
    page = open_page(review(tmp_path, entries))
    texts = page.eval_on_selector("[aria-label='depth (µm) by arm']", TEXT_BOXES)
    assert set(groups) <= {text for text, *_ in texts}
    assert all(left >= 0 and right <= 280 for _, left, _, right, _ in texts)
    for (_, *one), (_, *other) in combinations(texts, 2):
        assert (np.maximum(one, other)[:2] >= np.minimum(one, other)[2:]).any()


def test_a_point_finds_only_its_own_row_and_thickness_comes_first(tmp_path, open_page):
    entries = [
        entry(f"VivaStack #{n}", thickness_coverage=1 / n, dej_um=n, epidermal_thickness_um=n)
        for n in (1, 10, 11)
    ]
    page = open_page(review(tmp_path, entries))
    titles = page.eval_on_selector_all("#plots svg", "all => all.map(one => one.ariaLabel)")
    assert [title.split()[0] for title in titles] == ["epidermal", "DEJ", "thickness"]
    plot = f"[aria-label='{titles[0]}']"
    lowest = max(places(page, f"{plot} .points"), key=lambda place: place[1])
    click_on_point(page, plot, lowest)
    assert names(page) == ["VivaStack #1"]
    assert places(page, f"{plot} .found").tolist() == [lowest.tolist()]
    page.fill("#find", r"D:\export\VivaStack #10")
    assert names(page) == ["VivaStack #10"]


def test_subjects_are_counted_once_and_stale_rows_not_at_all(tmp_path, open_page):
    depths = {"ann": [0, 0, 0, 0], "bob": [5, 7], "cat": [10]}
    entries = [
        entry(f"{name}/{n}", {"Subject ID": name, "arm": "a"}, depth_um=depth, direction_deg=n)
        for name, own in depths.items()
        for n, depth in enumerate(own)
    ]
    entries += [entry("dan/0", {"Subject ID": "dan", "arm": "a"}, "stale", ["its step changed"])]
    page = open_page(review(tmp_path, entries))
    page.select_option("#by", "arm")
    plot = "[aria-label='depth (µm) by arm']"
    assert "3 subjects7 inputs" in page.text_content(plot)
    heights, ((_, median),) = places(page, f"{plot} .points")[:, 1], places(page, ".medians")
    assert page.locator("[aria-label='direction (°) by arm']").is_visible()  # With no median.
    assert 10 * (heights.max() - median) / np.ptp(heights) == pytest.approx(6, abs=0.05)
    cards = page.locator(".card").all_inner_texts()
    assert {"3\nsubjects measured", "1\nstale, with no figures"} <= set(cards)
    first = page.locator("#results tbody tr").first
    assert first.inner_text().split()[:5] == ["stale", "dan/0", "its", "step", "changed"]
    assert first.locator("canvas").count() == 0


def test_doubtful_masks_come_first_with_their_quality(tmp_path, open_page, monkeypatch):
    monkeypatch.setattr("gpuskin.report.study.MOST_PICTURED", 3)
    scores = {"a": 0.9, "b": 0.6, "c": 0.8, "d": 0.4}
    entries = [entry(name, quality=one, to_check=one < 0.7) for name, one in scores.items()]
    page = open_page(review(tmp_path, entries))
    assert [row.split() for row in page.locator("#results tbody tr").all_inner_texts()] == [
        ["check", "d", "0.4"],
        ["check", "b", "0.6"],
        ["ok", "c", "0.8"],
        ["ok", "a", "0.9"],
    ]
    assert names(page, "tr:has(canvas)") == ["d", "b", "c"]
    assert page.get_by_text("only the 3 most doubtful").is_visible()


def test_a_thousand_stacks_are_drawn_a_page_at_a_time(tmp_path, open_page):
    entries = [
        entry(
            f"stack {n}",
            {"age": str(n % 60)},
            quality="check" if n == 700 else "good",
            thickness_um=90 - n / 20,
        )
        for n in range(1000)
    ]
    page = open_page(review(tmp_path, entries))
    assert len(places(page, "[aria-label='thickness (µm) by age'] .points")) == 1000
    assert (names(page)[:2], page.locator("canvas").count()) == (["stack 700", "stack 0"], 50)
    page.click("th >> text=thickness")
    page.click("#next")
    assert names(page)[0] == "stack 949"
