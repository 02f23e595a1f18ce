"""Fetch a learned start as NumPy arrays, and save it for another service to import.

Usage: python examples/fetch.py NAME
"""

import sys
from pathlib import Path

import metavmc

with metavmc.Client() as client:
    start = client.initializations.get(sys.argv[1])
    for name, tensor in sorted(client.initializations.weights(start).items()):
        print(name, tensor.shape)
    file = Path(f"{start.label}.safetensors")
    file.write_bytes(client.initializations.export(start))
print("saved", file)
