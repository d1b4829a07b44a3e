"""Runs a PyTorch model through `torch.compile`, then saves it as an engine that needs no PyTorch.

Usage: from_pytorch.py [ENGINE]
"""

import sys

import torch
from torch import nn

import tensorkiln

device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64), nn.LayerNorm(64)).to(device).eval()

fast = torch.compile(model, backend="tensorkiln", dynamic=True)
with torch.no_grad():
    for length in 7, 30, 128:  # One engine serves them all.
        x = torch.randn(2, length, 64, device=device)
        print(f"length {length}: the largest difference is {(fast(x) - model(x)).abs().max():.1e}")

engine = tensorkiln.compile(model, samples=[{"input": x}])
engine.save(sys.argv[1] if len(sys.argv) > 1 else "block.kiln")
print(engine)
