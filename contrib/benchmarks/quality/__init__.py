"""The parts of `search_quality.py` and `equal_dollars.py`."""
