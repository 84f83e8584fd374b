"""The commands that run and read campaigns."""
