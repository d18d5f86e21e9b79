"""The commands of ``gpuskin rcm``."""
