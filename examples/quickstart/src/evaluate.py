"""Scores the model on points that it has not seen, and fails if it is not good enough."""

import json
import os
from pathlib import Path

import network

weights = json.loads((Path.home() / "model.json").read_text())
points = json.loads((Path.home() / "test.json").read_text())
accuracy = sum(round(network.predict(weights, x, y)[0]) == label for x, y, label in points) / len(points)
print(f"accuracy {accuracy:.1%} on {len(points)} unseen points")
raise SystemExit(accuracy < float(os.environ["LEAST_ACCURACY"]))
