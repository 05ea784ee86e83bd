"""Checks, files, colors and text. Internal: it knows nothing of splats."""
