"""Compiled kernels are kept, wherever the install and the home cannot be written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpuskin_kernels

SCRIPT = """
import logging, sys, numpy
logging.basicConfig(level="INFO", stream=sys.stdout, format="%(message)s")
from gpuskin_kernels.trees.hierarchy import first_marked_ancestor as kernel
out = numpy.zeros(3, int)
kernel(numpy.array([1, 2, 2]), numpy.array([False, True, False]), out)
print(*out, kernel.stats.cache_hits.total())
"""


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX owners")
def test_a_read_only_install_and_home_still_cache_and_a_damaged_cache_is_mended(tmp_path):
    package, blocked = tmp_path / "gpuskin_kernels", tmp_path / "blocked"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(gpuskin_kernels.__file__).parent, package, ignore=ignore)
    # A file where a folder is needed stops even root, whom permissions do not.
    for path in (blocked, *(init.parent / "__pycache__" for init in package.rglob("__init__.py"))):
        path.touch()
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(blocked))
    environment |= dict.fromkeys(["TMPDIR", "PYTHONPATH"], str(tmp_path))

    def run():
        command = [sys.executable, "-c", SCRIPT]
        said = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        *result, hits = said.splitlines()[-1].split()
        cached = (tmp_path / f"gpuskin-kernels-{os.getuid()}").stat().st_mode & 0o777 == 0o700
        assert said.startswith("Compiling kernels") == (cached and hits == "0")
        return [*result, hits]

    assert [run(), run()] == [list("1120"), list("1121")]
    # A full disk or a power cut can leave either of a kernel's two files cut short.
    for pattern in ("*.nbi", "*.nbc"):
        for file in tmp_path.rglob(pattern):
            file.write_bytes(file.read_bytes()[:100])
        assert run() == list("1120")
    assert run() == list("1121")
    # Numba itself would miss a change in a module that the kernel imports.
    with (package / "cpu/compile.py").open("a") as imported:
        imported.write("# changed")
    assert run() == list("1120")
    # What another user could have planted is not loaded.
    (tmp_path / f"gpuskin-kernels-{os.getuid()}").chmod(0o777)
    assert run() == list("1120")
