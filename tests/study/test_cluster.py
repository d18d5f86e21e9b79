import logging
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import tifffile
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

import gpuskin
from gpuskin.study import Request, cluster, finding
from gpuskin.study.processing import Task
from tests.support.cli import gpuskin as command
from tests.support.cli import summary_of
from tests.support.studies import copy_study, make_tree, redone, rows_of

FILES = {f"{index % 3}/{index}.jpg": f"text {index}" for index in range(40)}


def listening():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [one for process in processes for one in process.net_connections()]
    return {one.laddr for one in sockets if one.status == psutil.CONN_LISTEN}


def test_local_workers_share_the_cores_on_loopback_and_outlive_a_death(
    tmp_path, monkeypatch, caplog
):
    mishaps = {"0/die.jpg": "die", "1/once.jpg": "die once", "2/odd.jpg": "odd"}
    tree, out = make_tree(tmp_path / "in", FILES | mishaps), tmp_path / "out"
    monkeypatch.setenv("GPUSKIN_THREADS", "4")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    environment, before, opened, start = dict(os.environ), listening(), set(), cluster._connected

    @contextmanager
    def watched(*arguments):
        with start(*arguments) as client:
            opened.update(listening() - before)
            pools = [pool for own in client.run(threadpool_info).values() for pool in own]
            assert {pool["num_threads"] for pool in pools} == {1}
            assert client.security.require_encryption
            with pytest.raises((OSError, RuntimeError)):  # A client that lacks this run's keys.
                Client(client.scheduler.address.replace("tls:", "tcp:"), timeout=1)
            yield client

    monkeypatch.setattr(cluster, "_connected", watched)
    done = copy_study([tree], out, workers=2)
    assert len(opened) >= 5
    assert {address.ip for address in opened} == {"127.0.0.1"}
    assert listening() <= before
    assert dict(os.environ) == environment
    (failed,) = (result for result in done.results if result.error)
    assert "die.jpg: each worker that took it died" in failed.error
    assert {result.outcome.extras["threads"] for result in done.succeeded} == {"2"}
    assert os.getpid() not in {result.outcome.extras["process"] for result in done.succeeded}
    assert f"{tree}/2/odd.jpg: is odd" in caplog.messages
    assert summary_of(out)["skipped"] == 0
    assert (out / "1/once_copy.txt").read_text() == "die once!"
    assert len(list(out.glob("[012]/*"))) == len(FILES) + 2


@pytest.fixture(scope="module")
def scheduler():
    """The address of a cluster whose worker has another working folder than the tests."""
    environment = dict(os.environ)
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=1, threads_per_worker=2, silence_logs=logging.ERROR, **private
    ) as c:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        yield c.scheduler_address


def test_a_cluster_gives_what_this_process_does(scheduler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tree = make_tree(Path("in"), FILES)
    copy_study([tree], Path("here"))
    there = copy_study([tree], Path("there"), scheduler=scheduler)
    assert os.getpid() not in {result.outcome.extras["process"] for result in there.results}
    assert rows_of(Path("there")) == rows_of(Path("here"))
    assert '"link": "1/4_copy.txt"' in Path("there/report.html").read_text(encoding="utf-8")
    assert redone(copy_study([tree], Path("there"))) == []


def test_stacks_run_on_a_cluster(scheduler, tmp_path, monkeypatch, dark):
    monkeypatch.chdir(tmp_path)
    for name in ("a.tif", "b.tif"):
        tifffile.imwrite(name, dark.stack[10:15])
    options = ("--scheduler", scheduler, "--no-report")
    assert command("rcm", "register", "a.tif", "-o", "one", *options).status == 0
    assert command("rcm", "register", "a.tif", "b.tif", "-o", "two", *options).status == 0
    assert Path("one/shifts.csv").read_text() == Path("two/b/shifts.csv").read_text()
    refused = command("rcm", "dej", "a.tif", "-o", "dej", *options)
    assert (refused.status, refused.err.count("\n")) == (1, 1)
    assert "a.tif: states no spacing" in refused.err


def test_an_output_folder_that_workers_do_not_share_is_refused(scheduler, tmp_path, monkeypatch):
    def as_workers_see(self, path):
        return Path(str(path).replace("mine", "theirs"))

    monkeypatch.setattr(cluster._Dispatcher, "_sent", as_workers_see)
    tree = make_tree(tmp_path / "in", ["a.jpg"])
    with pytest.raises(cluster.ClusterError, match="that all machines share"):
        copy_study([tree], tmp_path / "mine", scheduler=scheduler)


def test_a_worker_of_another_version_is_refused(scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr(gpuskin, "__version__", "99")
    with pytest.raises(cluster.ClusterError, match="but this is 99"):
        copy_study([make_tree(tmp_path, FILES)], tmp_path / "out", scheduler=scheduler)


def test_a_cluster_whose_last_worker_has_died_is_given_up(tmp_path, monkeypatch, caplog):
    for name, seconds in {"POLL": 0.05, "RESTART": 0.1, "GIVE_UP": 0.5}.items():
        monkeypatch.setattr(cluster, f"{name}_SECONDS", seconds)
    tree = make_tree(tmp_path / "in", {"a.jpg": "die"})
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, processes=False, protocol="tcp", **private) as empty:
        address = empty.scheduler_address
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        worker += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        with subprocess.Popen(worker, cwd=Path(__file__).parents[2], stderr=subprocess.DEVNULL):
            empty.wait_for_workers(1, timeout=60)
            with pytest.raises(cluster.ClusterError, match="no workers left"):
                copy_study([tree], tmp_path / "out", scheduler=address)
    assert any("no workers left; waiting" in message for message in caplog.messages)


def test_a_batch_that_a_scheduler_retries_does_not_kill_a_second_worker(tmp_path):
    make_tree(tmp_path, [".gpuskin/lock", ".gpuskin/begun"])
    task = Task(Request(command="copy", inputs=[], out=tmp_path), job=None)
    assert cluster._process_batch(gpuskin.__version__, task, ["poison"], "begun") == (None, [])


def test_a_scheduler_that_does_not_answer_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    arguments = ("rcm", "dej", make_tree(tmp_path, ["a.tif"]) / "a.tif", "-o", tmp_path / "out")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        run = command(*arguments, "--scheduler", address)
        assert command(*arguments, "--scheduler", address, "--workers", 2).status == 2
    assert (run.status, run.err.count("\n")) == (1, 1)
    assert f"{address}: no Dask scheduler answers" in run.err
    assert command(*arguments, "--scheduler", "tcp://127.0.0.1:port").status == 2


@given(st.integers(1, 3000), st.integers(1, 64))
def test_batches_hold_each_item_once_and_end_small(count, workers):
    parts = list(cluster.batches(range(count), workers, finding.PHOTOS.batch))
    assert [item for part in parts for item in part] == list(range(count))
    assert all(len(part) == 1 for part in parts[-workers:])
