"""The `t5x` command's gin files, read for real T5X or for the built-in trainer."""
