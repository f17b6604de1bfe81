"""From rows to arrays, in NumPy alone."""
