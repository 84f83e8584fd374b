"""The workload that is timed. It fails on a wrong answer, so skipping the work gains nothing."""

import random

from neighbours import close_pairs

generator = random.Random(1)
points = [(generator.random(), generator.random()) for _ in range(1500)]
assert close_pairs(points, 0.02) == 1446
