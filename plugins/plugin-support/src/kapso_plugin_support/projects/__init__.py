"""What the files of a project tell about it. They are read, and never run."""
