"""NumPy and SciPy behind the C entry points of cuBLAS, cuFFT, cuSOLVER, Thrust and CUB.

These ship as machine code for a GPU, so they cannot be translated. CuPy's own code still runs up to
each call. Device memory is host memory, so `view` turns any pointer into an array.

To fill a gap: a cuBLAS or cuSOLVER call that is missing prints its name; one of cuFFT or Thrust
gives that library's error, or crashes. Write a function of the C arguments, and pass it to
`replace` with a letter for each: p for a pointer, i for an int and l for 64 bits. Trailing
arguments may be left out.
"""

import ctypes
import math
import subprocess
from functools import partial

import numpy as np
import scipy.fft
from scipy.linalg import get_lapack_funcs

from tests.mockgpu.driver import callback, lib, static_functions

C_TYPES = {"p": ctypes.c_void_p, "i": ctypes.c_int, "l": ctypes.c_longlong}
BLAS_TYPES = {"S": "f4", "D": "f8", "C": "c8", "Z": "c16"}
CUDA_TYPES = {0: "f4", 1: "f8", 4: "c8", 5: "c16"}
CUPY_TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16", "?"]


def replace(entry, function, signature, launches=True):
    """Send a C entry point to `function`. One that `launches` is counted, and skipped in replay."""
    to = callback(function, *(C_TYPES[letter] for letter in signature))
    lib.mock_patch(ctypes.cast(entry, ctypes.c_void_p), lib.mock_skippable(to) if launches else to)


def succeed(entry):
    """Make a C entry point do nothing and return 0."""
    lib.mock_patch(ctypes.cast(entry, ctypes.c_void_p), lib.mock_ok())


def refuse_all(library, module, prefix):
    """Make each function of `library` that a module of CuPy calls say that it is missing."""
    for symbol in subprocess.check_output(["nm", "-D", "-u", module.__file__], text=True).split():
        name = symbol.split("@")[0]
        if name.startswith(prefix):
            entry = ctypes.cast(library[name], ctypes.c_void_p)
            lib.mock_patch(entry, lib.mock_lookup(name.encode(), b"m_"))


def view(pointer, dtype, *shape):
    """Return the memory at `pointer` as an array, of one element by default."""
    shape = shape or (1,)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not size:
        return np.empty(shape, dtype)
    return np.frombuffer((ctypes.c_char * size).from_address(pointer), dtype).reshape(shape)


def matrix(pointer, dtype, rows, columns, leading, op=0):
    """Return a column-major matrix after `op`: 0 as it is, 1 transposed, 2 also conjugated."""
    if op:
        rows, columns = columns, rows
    assert leading >= max(rows, 1), "CUBLAS_STATUS_INVALID_VALUE"
    item = np.dtype(dtype).itemsize
    found = np.lib.stride_tricks.as_strided(
        view(pointer, dtype), (rows, columns), (item, item * leading)
    )
    return found if not op else found.T if op == 1 else found.T.conj()


def new_handle(pointer):
    view(pointer, "u8")[0] = 8


# ---- cuBLAS and cuSOLVER. After the type `t`, the arguments are those of NVIDIA's manuals.


def gemm(t, handle, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    out, beta = matrix(c, t, m, n, ldc), view(beta, t)[0]
    product = view(alpha, t)[0] * (matrix(a, t, m, k, lda, op_a) @ matrix(b, t, k, n, ldb, op_b))
    out[:] = product + beta * out if beta else product


def gemm_batched(t, *arguments):
    *head, a, lda, b, ldb, beta, c, ldc, count = arguments
    for x, y, z in zip(*(view(each, "u8", count).tolist() for each in (a, b, c)), strict=True):
        gemm(t, *head, x, lda, y, ldb, beta, z, ldc)


def gemm_strided(t, *arguments):
    *head, a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count = arguments
    for index in range(count):
        i = index * np.dtype(t).itemsize
        gemm(t, *head, a + i * step_a, lda, b + i * step_b, ldb, beta, c + i * step_c, ldc)


def gemm_ex(*arguments):
    *head, a, kind, lda, b, _, ldb, beta, c, _, ldc = arguments
    gemm(CUDA_TYPES[kind], *head, a, lda, b, ldb, beta, c, ldc)


def gemm_strided_ex(*arguments):
    *head, a, kind, lda, step_a, b, _, ldb, step_b, beta, c, _, ldc, step_c, count = arguments
    gemm_strided(
        CUDA_TYPES[kind], *head, a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count
    )


def getrf(t, handle, m, n, a, lda, work, pivots, info):
    a = matrix(a, t, m, n, lda)
    a[:], order, view(info, "i4")[0] = get_lapack_funcs("getrf", dtype=t)(a)
    view(pivots, "i4", len(order))[:] = order + 1


def getrs(t, handle, op, n, k, a, lda, pivots, b, ldb, info):
    b, order = matrix(b, t, n, k, ldb), view(pivots, "i4", n) - 1
    solve = get_lapack_funcs("getrs", dtype=t)
    b[:], view(info, "i4")[0] = solve(matrix(a, t, n, n, lda), order, b, trans=op)


def getrf_batched(t, handle, n, a, lda, pivots, info, count):
    for i, each in enumerate(view(a, "u8", count).tolist()):
        getrf(t, handle, n, n, each, lda, None, pivots + 4 * n * i, info + 4 * i)


def getri_batched(t, handle, n, a, lda, pivots, c, ldc, info, count):
    for i in range(count):
        factors, out = (int(view(each, "u8", count)[i]) for each in (a, c))
        matrix(out, t, n, n, ldc)[:] = np.eye(n)
        getrs(t, handle, 0, n, n, factors, lda, pivots + 4 * n * i, out, ldc, info + 4 * i)


def _connect_cublas():
    from cupy_backends.cuda.libs import cublas

    blas = ctypes.CDLL("libcublas.so.13")
    refuse_all(blas, cublas, "cublas")
    replace(blas.cublasCreate_v2, new_handle, "p", launches=False)
    replace(blas.cublasGetMathMode, lambda _, out: view(out, "i4").fill(0), "pp", launches=False)
    for name in ("SetStream_v2", "Destroy_v2", "SetMathMode", "SetPointerMode_v2"):
        succeed(blas[f"cublas{name}"])
    replace(blas.cublasGemmEx, gemm_ex, "piiiiippiipiippii")
    replace(blas.cublasGemmStridedBatchedEx, gemm_strided_ex, "piiiiippiilpiilppiili")
    for letter, t in BLAS_TYPES.items():
        for name, function, signature in (
            ("gemm_v2", gemm, "piiiiippipippi"),
            ("gemmBatched", gemm_batched, "piiiiippipippii"),
            ("gemmStridedBatched", gemm_strided, "piiiiippilpilppili"),
            ("getrfBatched", getrf_batched, "pipippi"),
            ("getriBatched", getri_batched, "pipippipi"),
        ):
            replace(blas[f"cublas{letter}{name}"], partial(function, t), signature)


def _connect_cusolver():
    from cupy.cuda import cusolver

    def workspace(*arguments):
        view(arguments[-1], "i4")[0] = 64

    solver = ctypes.CDLL("libcusolver.so.12")
    refuse_all(solver, cusolver, "cusolverDn")
    replace(solver.cusolverDnCreate, new_handle, "p", launches=False)
    succeed(solver.cusolverDnSetStream)
    succeed(solver.cusolverDnDestroy)
    for letter, t in BLAS_TYPES.items():
        replace(solver[f"cusolverDn{letter}getrf_bufferSize"], workspace, "piipip", launches=False)
        replace(solver[f"cusolverDn{letter}getrf"], partial(getrf, t), "piipippp")
        replace(solver[f"cusolverDn{letter}getrs"], partial(getrs, t), "piiipippip")


# ---- cuFFT

plans = {}  # The shape of each, with the batch first.


def new_plan(pointer):
    view(pointer, "i4")[0] = handle = len(plans) + 1
    plans[handle] = None


def plan_many(plan, rank, n, inembed, istride, idist, onembed, ostride, odist, kind, batch, size):
    assert istride == ostride == 1, "mockgpu: strided FFTs are not implemented"
    plans[plan] = (batch, *view(n, "i4", rank).tolist())
    view(size, "u8")[0] = 8 * math.prod(plans[plan])


def plan_1d(plan, n, kind, batch, size):
    plans[plan] = (batch, n)
    view(size, "u8")[0] = 8 * n * batch


def execute(how, real, complex_, plan, source, target, direction):
    shape = plans[plan]
    half, axes = (*shape[:-1], shape[-1] // 2 + 1), tuple(range(1, len(shape)))
    alignment = np.dtype(complex_).itemsize
    assert source % alignment == target % alignment == 0, "CUFFT_INVALID_VALUE"
    if how == "R2C":
        view(target, complex_, *half)[:] = scipy.fft.rfftn(view(source, real, *shape), axes=axes)
    elif how == "C2R":
        spectrum = view(source, complex_, *half)
        values = scipy.fft.irfftn(spectrum, shape[1:], axes, norm="forward")
        spectrum[:] = np.nan  # cuFFT overwrites this input.
        view(target, real, *shape)[:] = values
    else:
        transform = scipy.fft.fftn if direction < 0 else partial(scipy.fft.ifftn, norm="forward")
        view(target, complex_, *shape)[:] = transform(view(source, complex_, *shape), axes=axes)


def _connect_cufft():
    from cupy.cuda import cufft  # noqa: F401  It loads the library.

    fft = ctypes.CDLL("libcufft.so.12")
    replace(fft.cufftCreate, new_plan, "p", launches=False)
    replace(fft.cufftMakePlanMany, plan_many, "iippiipiiiip", launches=False)
    replace(fft.cufftMakePlan1d, plan_1d, "iiiip", launches=False)
    for name in ("Destroy", "SetAutoAllocation", "SetStream", "SetWorkArea"):
        succeed(fft[f"cufft{name}"])
    for how, double in (("R2C", "D2Z"), ("C2R", "Z2D"), ("C2C", "Z2Z")):
        replace(fft[f"cufftExec{how}"], partial(execute, how, "f4", "c8"), "ippi")
        replace(fft[f"cufftExec{double}"], partial(execute, how, "f8", "c16"), "ippi")


# ---- Thrust and device-wide CUB. The arguments are those of CuPy's cupy_thrust.h and cupy_cub.h.


def _shape(vector):
    start, end = view(vector, "u8", 2).tolist()
    return view(start, "i8", (end - start) // 8).tolist()


def sort(kind, data, keys, shape):
    view(data, CUPY_TYPES[kind], *_shape(shape)).sort()


def argsort(kind, out, data, keys, shape):
    shape = _shape(shape)
    view(out, "i8", *shape)[:] = view(data, CUPY_TYPES[kind], *shape).argsort(kind="stable")


def reduce_segments(work, work_size, x, y, count, size, stream, op, kind):
    values = view(x, CUPY_TYPES[kind], count, size)
    if op in (3, 4):
        view(y, "i4")[0] = values.argmin() if op == 3 else values.argmax()
    else:
        function = {0: np.sum, 1: np.min, 2: np.max, 7: np.prod}[op]
        view(y, values.dtype, count)[:] = function(values, axis=1)


def reduce(work, work_size, x, y, *rest):
    reduce_segments(work, work_size, x, y, 1, *rest)


def scan(work, work_size, x, y, n, stream, op, kind):
    function = np.cumsum if op == 5 else np.cumprod
    view(y, CUPY_TYPES[kind], n)[:] = function(view(x, CUPY_TYPES[kind], n))


def histogram_even(work, work_size, x, y, levels, low, high, n, stream, kind):
    values = view(x, CUPY_TYPES[kind], n)
    view(y, "u8", levels - 1)[:] = np.histogram(values, levels - 1, (low, high))[0]


def histogram_range(work, work_size, x, y, levels, edges, n, stream, kind):
    values = view(x, CUPY_TYPES[kind], n)
    edges = view(edges, values.dtype if values.dtype.kind == "f" else "f8", levels)
    view(y, "u8", levels - 1)[:] = np.histogram(values[values < edges[-1]], edges)[0]


def _connect_thrust_and_cub():
    from cupy.cuda import cub, thrust

    entries = static_functions(cub) | static_functions(thrust)
    for name, function, signature in (
        ("thrust_sort", sort, "ippp"),
        ("thrust_argsort", argsort, "ipppp"),
        ("cub_device_reduce", reduce, "ppppipii"),
        ("cub_device_segmented_reduce", reduce_segments, "ppppiipii"),
        ("cub_device_scan", scan, "ppppipii"),
        ("cub_device_histogram_even", histogram_even, "ppppiiilpi"),
        ("cub_device_histogram_range", histogram_range, "ppppiplpi"),
    ):
        replace(entries[name], function, signature)
    for name, entry in entries.items():
        if name.endswith("workspace_size"):
            succeed(entry)


def connect():
    """Replace all the libraries' entry points."""
    _connect_cublas()
    _connect_cusolver()
    _connect_cufft()
    _connect_thrust_and_cub()
