"""Each node makes its own shard of a "two moons" data set. The head also makes a test set."""

import json
import math
import os
import random
from pathlib import Path


def two_moons(count: int, seed: int) -> list[tuple[float, float, int]]:
    noise = random.Random(seed)
    points = []
    for index in range(count):
        label, angle = index % 2, noise.uniform(0, math.pi)
        x, y = (
            (0.5 - math.cos(angle), 0.25 - math.sin(angle))
            if label
            else (math.cos(angle) - 0.5, math.sin(angle) - 0.25)
        )
        points.append((2 * (x + noise.gauss(0, 0.1)), 2 * (y + noise.gauss(0, 0.1)), label))
    return points


rank = int(os.environ["SKYPILOT_NODE_RANK"])
(Path.home() / "shard.json").write_text(json.dumps(two_moons(200, seed=rank)))
if rank == 0:
    (Path.home() / "test.json").write_text(json.dumps(two_moons(500, seed=1000)))
print(f"node {rank}: wrote 200 training points")
