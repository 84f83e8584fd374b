goal: Lower the validation error of the model that train.py fits
evaluator: {type: command, params: {command: python3 evaluate.py full}}
stages:
  - {eval: python3 evaluate.py smoke, within: 10%}
constraint: [size_bytes <= 80]
artifact: [model.bin]
holdout: python3 evaluate.py holdout
metric: rmse
direction: minimize
editable: [train.py]
repeats: 3
coding_agent: tune
iterations: 20
