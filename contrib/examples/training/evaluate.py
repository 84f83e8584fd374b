"""`smoke` and `full` train a model, save it and score it. `holdout` only scores the saved one."""

import math
import os
import random
import statistics
import sys
from array import array
from pathlib import Path

from train import predict, train

MODEL = Path("model.bin")


def split(name: str, size: int) -> list[tuple[float, float]]:
    generator = random.Random(name)
    inputs = [generator.random() for _ in range(size)]
    return [(x, math.sin(9 * x) + x + generator.gauss(0, 0.2)) for x in inputs]


mode = sys.argv[1]
examples = split("unseen" if mode == "holdout" else "validation", 200)
if mode != "holdout":
    training = split("training", {"smoke": 25, "full": 100}[mode])
    trained = train(training, int(os.environ.get("KAPSO_SEED", "0")))
    MODEL.write_bytes(array("d", trained).tobytes())

weights = array("d", MODEL.read_bytes()).tolist()
print("size_bytes:", MODEL.stat().st_size)
print("rmse:", math.sqrt(statistics.fmean((predict(weights, x) - y) ** 2 for x, y in examples)))
