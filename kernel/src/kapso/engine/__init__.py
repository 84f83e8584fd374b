"""One call on an open campaign. To read it, start at `loop`."""
