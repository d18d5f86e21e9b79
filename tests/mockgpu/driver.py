"""Build driver.c, and connect CuPy and Numba to it. Use `mockgpu.install` to import this.

The real NVRTC, NVVM and nvJitLink compile each kernel. Its PTX is kept under the hash of its cubin.
When the driver is asked for a kernel of that cubin, the PTX is translated to C, built and loaded.

To fill a gap: "no PTX was kept" means a cubin from a compiler that `_keep_*_ptx` does not watch, or
a cache that was deleted in part. Watch that compiler too, or delete the whole cache.
"""

import contextlib
import ctypes
import hashlib
import os
import re
import struct
import subprocess
import threading
import traceback
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple

from tests.mockgpu import cache_folder, ptx_to_c

HERE, CACHE = Path(__file__).parent, cache_folder()
COUNTERS = [
    "kernels",
    "library_calls",
    "memsets",
    "device_copies",
    "waits",
    "uploads",
    "upload_bytes",
    "downloads",
    "download_bytes",
]
RUN, RECORD, REPLAY = range(3)
GCC = ["gcc", "-w", "-shared", "-fPIC", "-fno-strict-aliasing", "-Wl,-Bsymbolic"]
DRIVER_OPTIONS = ["-O2", "-std=gnu11", "-Wl,-soname,libcuda.so.1", "-ldl", "-pthread"]
KERNEL_OPTIONS = [
    "-O1",
    "-std=gnu11",
    "-march=native",
    "-ffp-contract=off",
    "-fwrapv",
    "-fno-math-errno",
    "-lm",
]

# Each distinct kernel that has been loaded, as (cubin's hash, name).
loaded = set()
_cubins = {}
# The tag of a function's stack frame, which holds its spills and local arrays, in `.nv.info`.
FRAME_SIZE = 0x11


class Binary(NamedTuple):
    name: str
    local_bytes: int
    doubles: bool


def _local_bytes(cubin):
    (offset,) = struct.unpack_from("Q", cubin, 40)
    size, count, names = struct.unpack_from("3H", cubin, 58)
    sections = [struct.unpack_from("I20xQQ", cubin, offset + i * size) for i in range(count)]
    at, length = next(
        place
        for name, *place in sections
        if cubin.startswith(b".nv.info\0", sections[names][1] + name)
    )
    frames, end = [], at + length
    while at < end:
        form, tag, size = struct.unpack_from("BBH", cubin, at)
        if tag == FRAME_SIZE:
            frames.append(struct.unpack_from("I", cubin, at + 8)[0])
        at += 4 + size * (form == 4)  # Only the fourth form has a value after it.
    return max(frames)


def binaries(part):
    """Describe each loaded kernel that has `part` in its mangled name."""
    found = []
    for stem, name in sorted(loaded):
        if part in name:
            doubles = re.search(r"\.f64\b", _ptx_path(_cubins[stem]).read_text())
            found.append(Binary(name, _local_bytes(_cubins[stem]), bool(doubles)))
    return found


def _digest(*parts):
    return hashlib.sha1(repr(parts).encode()).hexdigest()[:16]


@contextlib.contextmanager
def _writing(path):
    """Yield a file that then becomes `path`, so that processes can share the cache."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.{threading.get_ident()}")
    yield partial
    partial.replace(path)


def _build(source, options, path):
    with _writing(path) as partial:
        command = [*GCC, "-xc", "-", "-o", partial, *options]
        subprocess.run(command, input=source, text=True, check=True)


def _load_driver():
    source = (HERE / "driver.c").read_text()
    path = CACHE / f"driver-{_digest(source, GCC, DRIVER_OPTIONS)}" / "libcuda.so.1"
    if not path.exists():
        _build(source, DRIVER_OPTIONS, path)
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    for function in (library.mock_lookup, library.mock_skippable, library.mock_ok):
        function.restype = c_void_p
    library.mock_patch.argtypes = c_void_p, c_void_p
    library.mock_skippable.argtypes = (c_void_p,)
    return library


lib = _load_driver()
_CPU = re.search("^flags.*", Path("/proc/cpuinfo").read_text(), re.M)[0]
_KERNELS = (
    CACHE / f"kernels-{_digest((HERE / 'ptx_to_c.py').read_text(), GCC, KERNEL_OPTIONS, _CPU)}"
)


def counts():
    """Return the calls that the process has made so far, by kind."""
    return dict(zip(COUNTERS, (c_uint64 * len(COUNTERS)).in_dll(lib, "mock_counts"), strict=True))


@contextlib.contextmanager
def mode(which):
    """RECORD the downloads of some work, or REPLAY them to the same work while nothing runs.

    A replay leaves rubbish in device memory, so do no real work after one.
    """
    c_int.in_dll(lib, "mock_tape_at").value = 0
    c_int.in_dll(lib, "mock_mode").value = which
    try:
        yield
    finally:
        c_int.in_dll(lib, "mock_mode").value = RUN


def callback(function, *types):
    """Make a C function that returns 0, or prints `function`'s exception and returns 999."""

    def guarded(*arguments):
        try:
            function(*arguments)
        except Exception:
            traceback.print_exc()
            return 999
        return 0

    made = ctypes.CFUNCTYPE(c_int, *types)(guarded)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(made))  # C keeps it until the process ends.
    return ctypes.cast(made, c_void_p).value


def static_functions(module):
    """Return the addresses of the CUDA, CUB and Thrust functions linked into a module of CuPy."""
    path = Path(module.__file__).resolve()
    maps = Path("/proc/self/maps").read_text().splitlines()
    base = next(int(line.split("-")[0], 16) for line in maps if line.endswith(str(path)))
    listing = CACHE / "symbols" / _digest(str(path), path.stat().st_size, path.stat().st_mtime_ns)
    if not listing.exists():
        lines = subprocess.check_output(["nm", "-C", path], text=True).splitlines()
        wanted = re.compile(r" [tT] (cuda[A-Z]|cub_device|thrust_)")
        with _writing(listing) as partial:
            partial.write_text("\n".join(x for x in lines if wanted.search(x) and "cold" not in x))
    rows = [line.split(" ", 2) for line in listing.read_text().splitlines()]
    if not rows:
        raise RuntimeError(f"mockgpu needs the symbols of {path}, and this build has none")
    return {name.split("(")[0]: base + int(offset, 16) for offset, _, name in rows}


def _ptx_path(cubin):
    # The driver is given no length, so both sides take it from the ELF header.
    program, section = struct.unpack_from("QQ", cubin, 32)
    program_size, programs, section_size, sections = struct.unpack_from("4H", cubin, 54)
    end = max(program + program_size * programs, section + section_size * sections)
    return CACHE / "ptx" / f"{hashlib.sha1(cubin[: end - 1]).hexdigest()}.ptx"


def _keep(cubin, ptx):
    with _writing(_ptx_path(cubin)) as partial:
        partial.write_bytes((ptx.encode() if isinstance(ptx, str) else ptx).rstrip(b"\0"))


def _keep_cupy_ptx():
    from cupy_backends.cuda.libs import nvrtc

    real = nvrtc.getCUBIN

    def get_cubin(program):
        cubin = real(program)
        _keep(cubin, nvrtc.getPTX(program))
        return cubin

    nvrtc.getCUBIN = get_cubin


def _keep_numba_ptx():
    from numba.cuda.codegen import CUDACodeLibrary

    real = CUDACodeLibrary.get_cubin

    def get_cubin(self, cc=None):
        cubin = real(self, cc)
        if not _ptx_path(bytes(cubin.code)).exists():
            _keep(bytes(cubin.code), self.get_lto_ptx(cc) if self._lto else self.get_asm_str(cc))
        return cubin

    CUDACodeLibrary.get_cubin = get_cubin


def _resolve(image, name, kernel):
    """Fill in `run` and `fibers` of driver.c's Kernel."""
    cubin = ctypes.string_at(image + 8, c_uint64.from_address(image).value)
    ptx = _ptx_path(cubin)
    _cubins[ptx.stem] = cubin
    name, built = name.decode(), _KERNELS / f"{ptx.stem}.so"
    if not built.exists():
        if not ptx.exists():
            raise RuntimeError(f"mockgpu: no PTX was kept for {name}; see the top of driver.py")
        source, fibers = ptx_to_c.translate(ptx.read_text())
        _build(f"{source}\nint fibers = {int(fibers)};", KERNEL_OPTIONS, built)
    module = ctypes.CDLL(str(built))
    c_void_p.from_address(kernel).value = ctypes.cast(module[ptx_to_c.c_name(name)], c_void_p).value
    c_int.from_address(kernel + 8).value = c_int.in_dll(module, "fibers").value
    loaded.add((ptx.stem, name))


def connect():
    """Apply the settings, and send CuPy's runtime calls to the mock."""
    c_int.in_dll(lib, "mock_devices").value = 2 if os.environ.get("MOCKGPU_DEVICES") == "2" else 1
    c_int.in_dll(lib, "mock_reverse").value = os.environ.get("MOCKGPU_REVERSE") == "1"
    if megabytes := os.environ.get("MOCKGPU_MEMORY_MB"):
        c_uint64.in_dll(lib, "mock_memory").value = int(megabytes) << 20
    c_void_p.in_dll(lib, "mock_resolve").value = callback(_resolve, c_void_p, c_char_p, c_void_p)

    import cupy  # noqa: F401  It loads the libraries that its back end needs.
    from cupy_backends.cuda.api import runtime

    for name, address in static_functions(runtime).items():
        if name != "cudaRuntimeGetVersion":
            lib.mock_patch(address, lib.mock_lookup(name.encode(), b"m_"))
    _keep_cupy_ptx()
    _keep_numba_ptx()
