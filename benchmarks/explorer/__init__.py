"""Robots that explore the rooms by themselves."""
