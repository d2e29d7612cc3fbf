"""From contours to objects: surface ids, measurements, events, meshes and filled volumes."""
