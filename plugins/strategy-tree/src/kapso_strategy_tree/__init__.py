"""Tree search over candidates."""
