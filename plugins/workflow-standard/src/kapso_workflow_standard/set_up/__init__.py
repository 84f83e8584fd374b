"""The set-up of a campaign that has a goal and no evaluator."""
