"""Configuration, the loop, budgets, the bench, and a read-only view for commands."""
