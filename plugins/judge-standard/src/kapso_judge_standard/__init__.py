"""Guards, repeated measurement and the verdict."""
