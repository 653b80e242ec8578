"""Calibration of any model to measurements."""
