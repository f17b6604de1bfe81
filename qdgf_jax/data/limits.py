"""Sizes above which input is refused. They lie well above real use."""

MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16_000_000
MAX_COLUMNS = 16_384
MAX_OPTIONS = 10_000
MAX_TASKS = 256
# A compressed file may unpack to the larger of these two.
MAX_UNPACKED_BYTES = 2**30
MAX_EXPANSION = 100
