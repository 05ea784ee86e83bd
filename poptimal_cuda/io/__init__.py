"""Readers for the files that trainers write."""
