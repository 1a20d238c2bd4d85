"""The Python twin of spirals.cpp. It takes a device, which is sinter by default."""

import sys
import time

import torch
from torch import nn

import torch_sinter  # noqa: F401

STEPS, WARM_STEPS = 2000, 10

device = sys.argv[1] if len(sys.argv) > 1 else "sinter"
torch.manual_seed(0)
labels, radius = torch.arange(384) % 3, torch.rand(384)
angle = 5 * radius + labels * 2.0944
points, targets = torch.stack([radius * angle.cos(), radius * angle.sin()], 1).to(device), labels.to(device)

model = nn.Sequential(nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 3)).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

for step in range(STEPS + 1):
    if step == WARM_STEPS:
        start = time.perf_counter()
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(points), targets)
    loss.backward()
    optimizer.step()
    value = loss.item()
    if step % 500 == 0:
        print(f"step {step}: loss {value:g}")
print(f"{1e6 * (time.perf_counter() - start) / (STEPS + 1 - WARM_STEPS):g} us a step")
