"""Trains the model and prints its error on the split that the argument names."""

import math
import os
import random
import statistics
import sys

from train import train


def split(name: str, size: int) -> list[tuple[float, float]]:
    generator = random.Random(name)
    inputs = [generator.random() for _ in range(size)]
    return [(x, math.sin(9 * x) + x + generator.gauss(0, 0.2)) for x in inputs]


examples = split(sys.argv[1], 200)
model = train(split("training", 100), int(os.environ.get("KAPSO_SEED", "0")))
print("rmse:", math.sqrt(statistics.fmean((model(x) - y) ** 2 for x, y in examples)))
