"""Drives any Agent Client Protocol agent."""
