"""Smaller models that look like the original."""
