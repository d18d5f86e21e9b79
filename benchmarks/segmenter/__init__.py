"""Refitting the default segmentation method: ``python -m benchmarks.segmenter``."""
