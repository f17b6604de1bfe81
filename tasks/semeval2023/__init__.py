"""Specs for the SemEval-2023 tasks of the MaChAmp paper, and the step that prepares their data."""
