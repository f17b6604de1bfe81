"""Metrics, calibration and intervals."""
