"""Refitting the default segmentation method: ``python -m training``."""
