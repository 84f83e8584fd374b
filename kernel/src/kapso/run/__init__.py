"""What one call on a campaign works with: its lock, its budget, its journals and its events."""
