"""The spec, readers, splits and checks."""
