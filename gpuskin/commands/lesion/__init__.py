"""The commands of ``gpuskin lesion``."""
