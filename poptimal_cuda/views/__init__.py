"""Scoring, choosing and proposing views."""
