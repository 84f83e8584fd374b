"""Calls evaluate(program_path) in a Python module."""
