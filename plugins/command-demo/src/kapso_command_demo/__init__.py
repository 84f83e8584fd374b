"""A bin-packing campaign that needs no key."""
