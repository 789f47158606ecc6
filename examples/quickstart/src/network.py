"""A network with one hidden layer. Its weights are one flat list: four for each hidden unit, then a bias."""

import math
import random

HIDDEN = 8


def initial_weights() -> list[float]:
    noise = random.Random(0)
    return [noise.gauss(0, 1) for _ in range(4 * HIDDEN + 1)]


def predict(weights: list[float], x: float, y: float) -> tuple[float, list[float]]:
    """The chance of label 1, and the hidden units' outputs."""
    hidden = [math.tanh(weights[i] * x + weights[i + 1] * y + weights[i + 2]) for i in range(0, 4 * HIDDEN, 4)]
    score = weights[-1] + sum(weights[4 * unit + 3] * value for unit, value in enumerate(hidden))
    return 1 / (1 + math.exp(-score)), hidden


def gradient_and_loss(weights: list[float], points: list[list[float]]) -> list[float]:
    """The mean gradient of the cross-entropy, with the mean loss as a last item."""
    total = [0.0] * (len(weights) + 1)
    for x, y, label in points:
        chance, hidden = predict(weights, x, y)
        error = chance - label
        for unit, value in enumerate(hidden):
            back = error * weights[4 * unit + 3] * (1 - value * value)
            for offset, part in enumerate((back * x, back * y, back, error * value)):
                total[4 * unit + offset] += part
        total[-2] += error
        total[-1] -= math.log(max(chance if label else 1 - chance, 1e-12))
    return [part / len(points) for part in total]
