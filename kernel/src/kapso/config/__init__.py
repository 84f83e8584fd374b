"""What the user set: its layers, the plugins that it names, and its fingerprint."""
