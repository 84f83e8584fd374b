"""Makes candidates, and takes the verdict. To read it, start at `loop`."""
