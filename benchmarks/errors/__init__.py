"""Predicted errors, forecasts in decibels and keyframes before training, against the truth."""
