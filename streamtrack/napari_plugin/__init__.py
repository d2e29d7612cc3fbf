"""The napari plugin. It is a user of streamtrack like any other: it imports only the package's public names.

`napari.yaml` tells napari of `reader` and of `widgets`. Only `widgets` uses Qt.
"""
