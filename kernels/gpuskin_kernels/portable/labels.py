"""Label the voxels between surfaces."""

from typing import Any

import numpy as np

from gpuskin_kernels.portable import blocks, lanes, twin


@twin(block_axes=2)
def label_layers(top: Any, upper: Any, lower: Any, depths: Any, out: Any) -> None:
    """Fill ``uint8 out (z, y, x)`` from three ``float32`` surfaces ``(y, x)`` and ``depths (z,)``.

    A voxel is 0 above `top`, and else 1 more than the number of other surfaces that it has reached.
    """
    for line in blocks(out.shape[0] * out.shape[1]):
        # Taking all depths of a row in turn keeps the surfaces in the cache.
        y, z = line // len(depths), line % len(depths)
        first, second, third, depth, labels = top[y], upper[y], lower[y], depths[z], out[z, y]
        for x in lanes(len(labels)):
            layer = np.uint8(1 + np.uint8(depth >= second[x]) + np.uint8(depth >= third[x]))
            labels[x] = layer * np.uint8(depth >= first[x])
