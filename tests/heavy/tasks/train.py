"""Fits y = 2a - 3b + 1. Each rank sees only one of the two inputs, so it takes both to find the answer."""

import argparse
import json
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--checkpoints", type=Path)
folder = parser.parse_args().checkpoints

dist.init_process_group("gloo")
rank = dist.get_rank()
inputs = torch.zeros(64, 2)
inputs[:, rank] = torch.linspace(-2, 2, 64)
targets = inputs @ torch.tensor([[2.0], [-3.0]]) + 1

model = DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
for step in range(1, 61):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
    if rank == 0 and step % 20 == 0:
        # The padding gives it the size of a small real model's.
        torch.save({"model": model.module.state_dict(), "padding": torch.rand(4_000_000)}, folder / "partial.pt")
        (folder / "partial.pt").rename(folder / f"step-{step}.pt")

if rank == 0:
    assert torch.equal(torch.load(folder / "step-60.pt")["model"]["weight"], model.module.weight)
weights = [round(value, 2) for tensor in model.parameters() for value in tensor.flatten().tolist()]
(folder / f"rank-{rank}.json").write_text(json.dumps(weights))
dist.barrier()
dist.destroy_process_group()
