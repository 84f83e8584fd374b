goal: >-
  Pack the items into fewer bins by improving choose() in heuristic.py. Items arrive one by one,
  with sizes between 0.15 and 0.65 of a bin. The heuristic has to work on other seeds too.
metric: bins
direction: minimize
iterations: 20
editable: [heuristic.py]
coding_agent: tune
evaluator:
  type: command
  params:
    command: |-
      $python evaluate.py
# Other instances, which the search never sees.
holdout: |-
  $python evaluate.py 1
