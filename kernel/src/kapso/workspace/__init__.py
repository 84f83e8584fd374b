"""The campaign's Git repository, its worktrees, and the source that it starts from."""
