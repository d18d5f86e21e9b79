"""The plug-in's dock widgets. They need the ``napari`` extra."""
