"""`kapso apply`: takes a campaign's result to a branch of the user's repository."""
