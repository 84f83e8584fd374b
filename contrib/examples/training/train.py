"""Fits a curve to noisy points by stochastic gradient descent on Gaussian bumps."""

import math
import random

LEARNING_RATE = 0.002  # tune: 0.001..0.5 log
WEIGHT_DECAY = 0.01  # tune: 0.00001..0.1 log
BUMPS = 4  # tune: 3..24 int
EPOCHS = 5  # tune: 1..30 int


def features(x: float) -> list[float]:
    return [math.exp(-((x * (BUMPS - 1) - centre) ** 2)) for centre in range(BUMPS)]


def dot(weights: list[float], values: list[float]) -> float:
    return sum(weight * value for weight, value in zip(weights, values, strict=True))


def predict(weights: list[float], x: float) -> float:
    return dot(weights, features(x))


def train(examples: list[tuple[float, float]], seed: int) -> list[float]:
    """Return the weights that predict y for an x between 0 and 1."""
    generator = random.Random(seed)
    rows = [(features(x), y) for x, y in examples]
    weights = [generator.gauss(0, 0.1) for _ in range(BUMPS)]
    for _ in range(EPOCHS):
        generator.shuffle(rows)
        for values, y in rows:
            error = dot(weights, values) - y
            weights = [
                weight - LEARNING_RATE * (error * value + WEIGHT_DECAY * weight)
                for weight, value in zip(weights, values, strict=True)
            ]
    return weights
