"""Time and memory for ten times the input."""

from functools import partial

from benchmarks.harness import Table, devices, timed, usual_scan, working_megabytes
from gpuskin import ops, rcm
from gpuskin.backend import backend_for, to_host

ORDER = 12


def host_to_host(stack, device, z_step):
    """Each piece of work on `stack`, with the transfers that `device` needs."""
    put = backend_for(device).put
    return {
        "stack_shifts": lambda: to_host(ops.stack_shifts(put(stack))),
        "glcm_features": lambda: to_host(ops.glcm_features(put(stack))),
        "texture_features": lambda: to_host(ops.texture_features(put(stack)).values),
        "locate_dej": lambda: rcm.locate_dej(stack, 0.5, z_step, device).dej,
    }


def run():
    stack = usual_scan().stack
    larger, rows = stack.repeat(10, axis=0), []
    for device in devices():
        usual, large = host_to_host(stack, device, 1.5), host_to_host(larger, device, 0.15)
        for name in usual:
            usual[name]()
            (held, seconds), (more_held, more_seconds) = (
                timed(partial(working_megabytes, work[name], device)) for work in (usual, large)
            )
            rows.append(
                {
                    "work": f"`{name}`",
                    "device": device,
                    "Mpx/s": stack.size / 1e6 / seconds,
                    "Mpx/s, ten times": larger.size / 1e6 / more_seconds,
                    "MB": held,
                    "MB, ten times": more_held,
                }
            )
    yield Table(
        "Ten times the stack",
        f"""The simulated stack of 60×1000×1000, and the same with each slice ten times over, at a
        tenth of the step. `texture_features` computes all {len(ops.FEATURE_NAMES)} features. MB is
        the peak held in arrays on the device, with the result; on the CPU it leaves out the input,
        which is 57 and 572 MB. Memory is traced in the call that is timed, which slows it.""",
        rows,
    )
