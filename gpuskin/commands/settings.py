"""The options that each command stores, as ``settings`` in its summary and in its records.

These names are part of the stored formats, so renaming one needs a migration. A setting that
changes redoes a study's inputs, unless the job `ignores` it.
"""

_SPACING = "pixel_size", "z_step"
_STACK = *_SPACING, "fill_gaps", "as_numbered", "slices", "bottom_up"
_TRUTH = "truth", "every", "unregistered", "marks_unit"
_MEASURING = "masks", "depth", "pixel_size", "drawn_on", "corrections", "embedding_model"
_LABELS = "labels", "target", "group", "positive"
# The viewer needs these, with a stack and its hand work, to repeat a result.
JUNCTION = *_STACK, "skin", "model", "surface_at", "layers"
_DEJ = *JUNCTION, "marks", "marks_unit", "region"

STORED: dict[str, tuple[str, ...]] = {
    "demo": (),
    "rcm dej": _DEJ,
    "rcm live": _DEJ,
    "rcm register": _STACK,
    "rcm simulate": (*_SPACING, "skin", "seed", "size", "slices"),
    "rcm train": (*_STACK, *_TRUTH, "stacks"),
    "rcm evaluate": (*_TRUTH, "found", "stack"),
    "rcm selftest": (*_STACK, "skin", "model"),
    "compare": ("table", "subject", "by", "reference", "baseline", "measure", "where"),
    "mosaic stitch": (*_SPACING, "grid", "order", "start", "overlap", "level"),
    "mosaic texture": ("method", "clusters", "cell_size", "model", "pixel_size"),
    "mosaic simulate": ("skin", "seed", "grid", "size", "order", "overlap", "pixel_size", "depth"),
    "lesion segment": ("method",),
    "lesion evaluate": ("masks", "truth", "images"),
    "lesion features": (*_MEASURING, "embeddings"),
    "lesion clusters": (*_LABELS, "min_cluster_size", "crop", "matrix", "points", "plots"),
    "lesion train": (
        *_LABELS,
        *("features", "covariate", "sensitivity", "images"),
        *("method", "loss", "select_by", "folds", "seed"),
    ),
    "lesion classify": (*_MEASURING, *_LABELS, "model", "by"),
}
