"""Shipped specs and studies, and the steps that prepare their data."""
