goal: Lower the validation error of the model that train.py fits
evaluator: {type: command, params: {command: python3 evaluate.py validation}}
holdout: python3 evaluate.py unseen
metric: rmse
direction: minimize
editable: [train.py]
repeats: 3
coding_agent: tune
iterations: 20
