goal: Make close_pairs in neighbours.py faster, with the same answers
evaluator: {type: timing, params: {command: python3 benchmark.py, repeats: 3}}
check: [python3 -m unittest -q]
editable: [neighbours.py]
repeats: 2
coding_agent: tune
iterations: 6
