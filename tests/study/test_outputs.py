"""The guard: what may be replaced, and what a failure or a kill leaves behind."""

import errno
import os
import shutil
import socket
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from gpuskin.errors import OutputError, UsageError
from gpuskin.io import output
from gpuskin.io.output import write_text
from gpuskin.study import Request, lock
from gpuskin.study.lock import holding
from gpuskin.study.run import one_result
from tests.support.cli import summary_of
from tests.support.studies import copy_study, files_in, make_tree, read, redone, rows_of

NAMES = ("a.txt", "sub/b.txt")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(make_tree(tmp_path, {"p1/x.jpg": "one", "p2/x.jpg": "two"}))
    monkeypatch.setattr(output, "RETRY_SECONDS", [0])


def make(text, source="p1/x.jpg", command="make", names=NAMES, meanwhile=None, **options):
    """Write one result, each of whose files holds `text`."""
    request = Request(command=command, inputs=[Path(source)], out=Path("out"), **options)
    with one_result(request, names) as run:
        for name in names:
            write_text(run.path(name), text)
        if meanwhile:
            meanwhile()
        run.finish({"text": text}, lambda summary: text)


def snapshot(folder="out"):
    names = (name for name in files_in(Path(folder)) if ".gpuskin" not in name)
    return {name: Path(folder, name).read_text() for name in names}


def edit_keeping_size_and_time(path):
    before = path.stat()
    path.write_text("X" * before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda: edit_keeping_size_and_time(Path("out/sub/b.txt")), {}, "b.txt: was changed"),
        (lambda: Path("out/report.html").write_text("notes"), {}, "report.html: was changed"),
        (lambda: None, {"source": "p2/x.jpg"}, "a.txt: is the result of another input"),
        (lambda: None, {"command": "other"}, "a.txt: is not on record"),
        (lambda: shutil.rmtree("out/.gpuskin"), {}, "a.txt: is not on record"),
        (lambda: next(Path("out").glob(".*/*.json")).write_text("{"), {}, "is not on record"),
    ],
)
def test_it_refuses_before_the_work_unless_told_to_overwrite(change, options, cause):
    make("old")
    change()
    before = snapshot()
    with pytest.raises(OutputError, match=f"{cause}.*--overwrite"):
        make("new", meanwhile=lambda: pytest.fail("the work began"), **options)
    assert snapshot() == before
    make("new", overwrite=True, **options)
    make("newer", **options)
    assert snapshot()["sub/b.txt"] == "newer"


def test_two_folders_that_hold_only_subfolders_are_two_inputs():
    make_tree(Path(), ["first/p/x.jpg", "second/p/x.jpg"])
    make("old", source="first")
    with pytest.raises(OutputError, match="another input"):
        make("new", source="second")


def test_a_refusal_leaves_no_trace_in_a_users_folder():
    make_tree(Path("out"), ["summary.json"])
    with pytest.raises(OutputError):
        make("new")
    assert list(Path("out").iterdir()) == [Path("out/summary.json")]


def test_an_input_is_never_replaced():
    make_tree(Path("out"), ["a.txt"])
    with pytest.raises(UsageError, match="is an input"):
        make("new", source="out/a.txt", overwrite=True)


def test_only_unchanged_files_without_a_successor_are_removed():
    make("old")
    make_tree(Path("out"), {"a.txt": "edited", "marks.csv": "mine"})
    make("new", names=["c.txt"], report=False)
    assert snapshot().keys() == {"a.txt", "c.txt", "marks.csv", "summary.json"}


def test_an_edit_during_the_work_is_kept():
    make("old")
    with pytest.raises(OutputError, match="was changed"):
        make("new", meanwhile=lambda: Path("out/a.txt").write_text("edited"))
    assert [snapshot()[name] for name in NAMES] == ["edited", "old"]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
@pytest.mark.parametrize("name", ["a.txt", "summary.json"])
def test_a_private_file_stays_private(name):
    make("old")
    Path("out", name).chmod(0o600)
    make("new")
    assert Path("out", name).stat().st_mode & 0o777 == 0o600


def hold_open(monkeypatch, name, attempts):
    """Make replacing the file `name` fail so many times, as on Windows while it is open."""
    replace, tries = Path.replace, count()

    def refusing(source, target):
        if target == Path("out", name) and next(tries) < attempts:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)


def test_a_file_that_is_open_is_waited_for_and_else_the_old_result_stays_whole(monkeypatch):
    make("old")
    before = snapshot()
    hold_open(monkeypatch, "report.html", attempts=3)
    with pytest.raises(OutputError, match=r"report\.html: cannot be written.*close it"):
        make("new")
    assert snapshot() == before
    make("new")
    assert snapshot()["report.html"] == "new"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="kills a forked process")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("rerun", [False, True])
def test_a_kill_at_any_rename_loses_nothing_and_blocks_nothing(rerun):
    for fatal in count():
        shutil.rmtree("out", ignore_errors=True)
        if rerun:
            make("old")
        if (child := os.fork()) == 0:
            replace, renames = os.replace, count()
            os.replace = lambda *paths: os._exit(9) if next(renames) == fatal else replace(*paths)  # noqa: B023
            try:
                make("new")
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1]
        texts = {path.read_text() for name in NAMES if (path := Path("out", name)).exists()}
        assert texts <= {"old", "new"}
        assert not rerun or all(Path("out", name).exists() for name in NAMES)
        if Path("out/summary.json").exists():
            assert texts == {summary_of("out")["text"]}
        make("newer")
        assert snapshot().keys() == {*NAMES, "report.html", "summary.json"}
        if not killed:
            break
    assert fatal > 2 * len(NAMES)


def test_a_second_command_is_refused_until_the_first_has_ended_in_any_way():
    script = (
        "import pathlib, gpuskin.study.lock as guard\n"
        "with guard.holding(guard.Request(command='a', inputs=[], out=pathlib.Path('out'))):\n"
        "    input('held\\n')"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe) as first:
        assert first.stdout.readline().strip() == b"held"
        with pytest.raises(OutputError, match="another gpuskin command"):
            make("new")
        first.kill()
    make("new")
    request = Request(command="a", inputs=[], out=Path("out"))
    with holding(request), pytest.raises(OutputError, match="another gpuskin command"):
        make("newer")


def study(**options):
    return copy_study([Path("p1"), Path("p2")], Path("out"), **options)


def test_in_a_study_an_edited_result_is_kept_and_is_stale_once_it_is_outdated():
    study()
    Path("out/p1/x_copy.txt").write_text("corrected")
    assert [result.status for result in study().results] == ["ok", "ok"]
    make_tree(Path(), {"p1/x.jpg": "changed too"})
    assert redone(study(ending="?")) == ["p2/x.jpg"]
    assert Path("out/p1/x_copy.txt").read_text() == "corrected"
    warning = rows_of(Path("out"))[0]["warnings"]
    assert "its input has changed, but p1/x_copy.txt was edited" in warning
    assert [(row["status"], row["text"]) for row in rows_of(Path("out"))] == [
        ("stale", ""),
        ("ok", "two"),
    ]
    assert redone(study(ending="?", overwrite=True)) == ["p1/x.jpg"]


@pytest.mark.parametrize("name", ["p2/x_copy.txt", "results.csv", "report.html"])
def test_a_study_refuses_before_it_reads_anything(name):
    make_tree(Path("out"), [name])
    reads = []
    with pytest.raises(OutputError, match=Path(name).name):
        study(job={"read": lambda item: reads.append(item) or read(item)})
    assert (reads, snapshot()) == ([], {name: name})


def test_no_record_shows_where_the_inputs_lie(tmp_path):
    copy_study([Path("p1")], Path("out"))
    records = "".join(path.read_text() for path in Path("out/.gpuskin").glob("*.json"))
    assert "x.jpg" in records
    assert "p1" not in records
    assert tmp_path.name not in records


@pytest.mark.skipif(os.name == "nt", reason="replaces flock")
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_without_locks_a_running_command_is_respected_and_a_dead_one_is_not(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.6)
    make("old")
    with holding(Request(command="a", inputs=[], out=Path("out"))):
        marker = Path("out", lock.LEASE).read_text()
        with pytest.raises(OutputError, match="another gpuskin command"):
            make("new")
    Path("out", lock.LEASE).write_text(marker.replace(socket.gethostname(), "another-host"))
    make("new")
    assert snapshot()["a.txt"] == "new"
