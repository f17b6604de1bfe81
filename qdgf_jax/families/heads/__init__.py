"""Task heads on an encoder (van der Goot 2023)."""
