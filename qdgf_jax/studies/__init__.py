"""Grids of runs, question selection and transfer analysis."""
