goal: Edit prompt.md so that more customer messages reach the right team
evaluator: {type: command, params: {command: python3 evaluate.py cases.tsv}}
holdout: python3 evaluate.py holdout.tsv
holdout_on: winner
metric: accuracy
direction: maximize
editable: [prompt.md]
coding_agent: tune
iterations: 30
