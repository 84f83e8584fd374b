"""All that a plugin author implements or receives. `kapso` exports the public names."""
