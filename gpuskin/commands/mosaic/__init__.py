"""The commands of ``gpuskin mosaic``."""
