"""Any shell command as the coding agent."""
