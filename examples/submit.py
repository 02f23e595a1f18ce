"""Queue a meta-training job on the service at METAVMC_URL, and print its id.

Usage: python examples/submit.py
"""

import metavmc

with metavmc.Client() as client:
    job = client.submit(
        {
            "kind": "meta_train",
            "name": "daily",
            "ensemble": {"type": "perturbed_graph", "n": 50, "sigma": 0.3},
            "conditioned": False,
            "outer_steps": 30,
        }
    )
print(job.id)
