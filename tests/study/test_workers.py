"""What `--workers auto` plans, mostly for machines that the tests do not run on."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gpuskin import mosaic, rcm
from gpuskin.backend import cards, probe
from gpuskin.backend.threads import thread_limit
from gpuskin.study import Item, Job, Request, cluster, costs, finding, workers
from gpuskin.study.costs import Demand
from gpuskin.study.workers import Machine, plan_workers
from tests.support.cli import gpuskin
from tests.support.studies import copy_study, make_tree

GB = 1 << 30
STACKS = Demand(inputs=2000, seconds=0.5, parallel=0.85, bytes_each=0.6 * GB)
PHOTOGRAPHS = Demand(inputs=2000, seconds=0.1, parallel=0.3, bytes_each=0.2 * GB)


def gpus(count, gigabytes=80, exclusive=False):
    return tuple(
        cards.Card(str(n), "H100", (9, 0), gigabytes * GB, exclusive) for n in range(count)
    )


@pytest.mark.parametrize(
    ("demand", "inputs", "machine", "expected"),
    [
        (STACKS, 12, Machine(2, 16 * GB), [1]),
        (STACKS, 2000, Machine(1, 16 * GB), [1]),
        (STACKS, 4, Machine(64, 512 * GB), [1]),
        (STACKS, 2000, Machine(64, 512 * GB), range(24, 65)),
        (STACKS, 2000, Machine(64, 16 * GB), range(8, 12)),
        (STACKS, 2000, Machine(64, 3 * GB), [1]),
        (PHOTOGRAPHS, 20, Machine(8, 16 * GB), [1]),
        (PHOTOGRAPHS, 2000, Machine(2, 16 * GB), [2]),
        (STACKS, 2000, Machine(64, 512 * GB, gpus(8)), [32]),
        (STACKS, 2000, Machine(64, 512 * GB, gpus(8, exclusive=True)), [8]),
        (STACKS, 2000, Machine(64, 512 * GB, gpus(8, gigabytes=7)), [16]),
        (STACKS, 2000, Machine(64, 512 * GB, gpus(1, gigabytes=2)), [1]),
        (STACKS, 2000, Machine(64, 64 * GB, gpus(8)), [16]),
        (STACKS, 2000, Machine(16, 64 * GB, gpus(1)), [4]),
    ],
)
def test_auto_on_machines_of_every_size(demand, inputs, machine, expected):
    assert plan_workers(replace(demand, inputs=inputs), machine).workers in expected


@given(
    st.integers(1, 5000),
    st.integers(1, 256),
    st.integers(1, 1000),
    st.integers(0, 8),
    st.floats(0, 20),
)
def test_auto_never_plans_for_more_than_there_is(inputs, cores, gigabytes, count, each):
    demand = replace(STACKS, inputs=inputs, bytes_each=each * GB)
    plan = plan_workers(demand, Machine(cores, gigabytes * GB, gpus(count, 10)))
    assert sum(plan.threads) == cores
    assert plan.workers == 1 or plan.workers * (each + 0.3) < gigabytes
    assert plan.workers <= inputs
    assert len(plan.gpus) == (plan.workers if count else 0)
    assert max(Counter(plan.gpus).values(), default=0) <= 3


def test_a_gpu_that_others_have_filled_gets_no_worker():
    full, *free = gpus(3)
    plan = plan_workers(STACKS, Machine(64, 512 * GB, (full._replace(memory=GB), *free)))
    assert Counter(plan.gpus) == {"1": 4, "2": 4}


def test_a_number_is_taken_as_given_unless_the_gpus_are_exclusive():
    plan = plan_workers(STACKS, Machine(8, GB, gpus(2)), asked=3)
    assert cluster.worker_environments(plan) == [
        {"GPUSKIN_THREADS": threads, "CUDA_VISIBLE_DEVICES": gpu}
        for threads, gpu in ("30", "31", "20")
    ]
    assert plan_workers(STACKS, Machine(8, GB, gpus(2, exclusive=True)), asked=3).gpus == ("0", "1")


def test_the_one_large_input_of_a_long_study_sets_its_memory(tmp_path):
    items = []
    for number in range(100):
        (folder := tmp_path / str(number)).mkdir()
        for name in ("1.bmp", "2.bmp"):
            Image.new("L", (900, 900) if number == 57 else (9, 9)).save(folder / name)
        items.append(Item(path=folder, name=folder.name, place=folder.name))
    (tmp_path / "4/2.bmp").write_text("damaged")
    job = Job(inputs=finding.STACKS, read=None, compute=None)
    demand = costs.demand_of(Request(command="rcm dej", inputs=[], out=tmp_path), job, items)
    assert (demand.inputs, demand.size) == (100, 2 * 900 * 900)
    assert demand.bytes_each > 3 * demand.size


def test_the_parent_leaves_the_gpus_to_its_workers(stand_in, monkeypatch, tmp_path):
    def no_workers(task, items, plan):
        plans.append((plan.gpus, probe.cuda_started()))
        raise cluster.WorkersDidNotStartError("workers did not start (no port)")

    plans = []
    monkeypatch.setattr(cards, "_ask_driver", lambda: gpus(2))
    monkeypatch.setattr(cluster, "process_on_cluster", no_workers)
    monkeypatch.setattr(workers, "START_SECONDS", 0)
    monkeypatch.setattr(workers, "free_memory", lambda: 64 * GB)
    monkeypatch.setenv("GPUSKIN_THREADS", "4")
    tree = make_tree(tmp_path / "in", {f"{number}.jpg": str(number) for number in range(60)})
    done = copy_study([tree], tmp_path / "out", device="gpu")
    assert plans == [(("0", "1", "0", "1"), False)]
    # Nobody asked for workers, so the study goes on without them.
    assert [result.outcome.extras["process"] for result in done.results] == [os.getpid()] * 60


def test_a_broken_gpu_ends_a_study_before_its_first_input(stand_in, monkeypatch, tmp_path):
    monkeypatch.setattr("gpuskin_kernels.cuda.tile_moments", lambda *arguments: 1 / 0)
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", np.zeros((5, 64, 64), np.uint8))
    run = gpuskin("rcm", "register", tmp_path, "-o", tmp_path / "out", "--device=gpu")
    assert (run.status, run.err.count("no working GPU")) == (1, 1)


@pytest.mark.parametrize("value", ["0", "-1", "many", "1.5"])
def test_workers_is_a_number_or_auto(value):
    run = gpuskin("rcm", "dej", Path(), "-o", "out", f"--workers={value}")
    assert run.status == 2
    assert "must be auto, or" in run.err


def test_results_do_not_depend_on_a_workers_share_of_the_cores(dark):
    def results(threads):
        with thread_limit(threads):
            found = rcm.locate_dej(dark.stack, 1, 2)
            return found.dej, found.shifts, mosaic.measure_cells(dark.stack[15], 1).features

    for one, many in zip(results(1), results(7), strict=True):
        np.testing.assert_array_equal(one, many)
