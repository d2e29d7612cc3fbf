"""The one way from voxels to triangles, and so to every area, outline and mesh."""
