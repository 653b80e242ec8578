"""Two-dimensional wormhole meshes with credits, from a few cores to a wafer."""
