goal: >-
  Make pack() in initial_program.py return 26 circles (x, y, radius) that lie in the unit square
  and do not overlap, with the largest possible sum of radii
evaluator: python
metric: sum_of_radii
editable: [initial_program.py]
eval_timeout: 2m
coding_agent: tune
search_strategy: tree
iterations: 30
