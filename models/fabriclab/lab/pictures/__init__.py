"""Plots and sliders."""
