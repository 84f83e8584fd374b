"""Adopts upstream Kapso's run_state.json."""
