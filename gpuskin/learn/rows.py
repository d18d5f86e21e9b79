"""The training rows that a model keeps, without their names."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuskin.learn.examples import Examples

# Rows are stored as one byte a feature, in steps of this many SDs.
STEP = 1 / 48


def sampled(examples: Examples, most_a_class: int, seed: int) -> Examples:
    """Return the rows to keep, rounded as they will be stored.

    They are shuffled within each class, so that their order does not reveal whose they are.
    """
    order = np.random.default_rng(seed).permutation(len(examples.labels))
    classes = range(examples.class_count)
    kept = examples[
        np.concatenate([order[examples.labels[order] == label][:most_a_class] for label in classes])
    ]
    return Examples(np.rint(kept.values / STEP) * STEP, kept.labels, kept.groups, kept.class_count)


@dataclass(frozen=True)
class Rows:
    """Scaled features, ``(rows, features)``, in whole steps; and the rows' classes."""

    values: np.ndarray
    labels: np.ndarray

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form: each row in hexadecimal, a signed byte for each feature."""
        codes = np.rint(self.values / STEP).astype(np.int8)
        return {"rows": [row.tobytes().hex() for row in codes], "labels": self.labels}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Rows":
        """Undo `to_dict`."""
        labels = np.array(content["labels"], int)
        codes = np.frombuffer(bytes.fromhex("".join(content["rows"])), np.int8)
        return cls(codes.reshape(len(labels), -1) * STEP, labels)
