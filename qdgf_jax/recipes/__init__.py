"""What is particular to cooking: oven settings and recipe pages."""
