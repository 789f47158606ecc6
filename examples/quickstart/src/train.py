"""Data-parallel training: each node takes the gradient on its own shard, and all step by the average."""

import json
import os
from pathlib import Path

import gang
import network

shard = json.loads((Path.home() / "shard.json").read_text())
weights, rate = network.initial_weights(), float(os.environ["LR"])
for epoch in range(1, int(os.environ["EPOCHS"]) + 1):
    *gradient, loss = gang.average(network.gradient_and_loss(weights, shard))
    weights = [weight - rate * gradient[index] for index, weight in enumerate(weights)]
    if epoch % 25 == 0:
        print(f"epoch {epoch}: loss {loss:.4f} over {len(gang.ADDRESSES)} nodes", flush=True)
if gang.RANK == 0:
    (Path.home() / "model.json").write_text(json.dumps(weights))
