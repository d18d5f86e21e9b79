"""The napari plug-in, which ``napari.yaml`` declares. Only `gpuskin.viewer.widgets` imports Qt."""
