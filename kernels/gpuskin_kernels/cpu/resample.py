"""Move and reduce images in one pass."""

import numpy as np

from gpuskin_kernels.cpu.compile import kernel


@kernel
def _footprints(
    count: int, origin: float, scale: float, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each output pixel, the input pixels under it and the share of each."""
    span = max(scale, 1.0)
    taps = int(np.ceil(span)) + 1
    index = np.empty((taps, count), np.uint32)
    weight = np.empty((taps, count), np.float32)
    for i in range(count):
        start = origin + (i + 0.5) * scale - span / 2
        for tap in range(taps):
            pixel = int(np.floor(start)) + tap
            weight[tap, i] = max(min(pixel + 1, start + span) - max(pixel, start), 0) / span
            pixel %= 2 * size
            index[tap, i] = min(pixel, 2 * size - 1 - pixel)
    return index, weight


@kernel
def resample(images: np.ndarray, origins: np.ndarray, scale: float, out: np.ndarray) -> None:
    """Fill ``float32 out (n, y, x)`` with means over squares of `scale` input pixels.

    Image ``n`` is read from ``origins[n]`` (y, x), and mirrored past its edges. A square is at
    least one pixel wide, which interpolates linearly.
    """
    line = np.empty(images.shape[2], np.float32)
    for n in range(out.shape[0]):
        rows, row_weights = _footprints(out.shape[1], origins[n, 0], scale, images.shape[1])
        columns, weights = _footprints(out.shape[2], origins[n, 1], scale, images.shape[2])
        taps = len(columns) - (max(weights[-1]) == 0)  # NumPy's would import scipy.linalg.
        # At a scale of 1 or 2, the inner pixels all have one footprint, and need no gather.
        step, left = int(scale), int(np.floor(origins[n, 1]))
        start = stop = 0
        if scale == 1 or scale == 2:
            start = min(max(-(left // step), 0), out.shape[2])
            stop = max(min((len(line) - 1 - left) // step, out.shape[2]), start)
        for y in range(out.shape[1]):
            # The first two rows are summed in one pass. A row with no share is never read, as it
            # may hold NaN.
            above, below = row_weights[0, y], row_weights[1, y]
            upper, lower = images[n, rows[0, y]], images[n, rows[1 if below > 0 else 0, y]]
            for x in range(len(line)):
                line[x] = above * np.float32(upper[x]) + below * np.float32(lower[x])
            for tap in range(2, len(rows)):
                source, share = images[n, rows[tap, y]], row_weights[tap, y]
                if share > 0:
                    for x in range(len(line)):
                        line[x] += share * np.float32(source[x])
            target = out[n, y]
            target[:start], target[stop:] = 0, 0
            for tap in range(taps):
                for x in range(start):
                    target[x] += weights[tap, x] * line[columns[tap, x]]
                for x in range(np.uint64(stop), np.uint64(len(target))):
                    target[x] += weights[tap, x] * line[columns[tap, x]]
            if stop > start:
                inside, middle = line[left + start * step :], target[start:stop]
                first, second, last = weights[0, start], weights[1, start], weights[-1, start]
                if step == 1:
                    for x in range(len(middle)):
                        middle[x] = first * inside[x] + second * inside[x + 1]
                else:
                    for x in range(len(middle)):
                        pair = first * inside[2 * x] + second * inside[2 * x + 1]
                        middle[x] = pair + last * inside[2 * x + 2]
