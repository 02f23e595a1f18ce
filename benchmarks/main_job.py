"""The main job on public graphs, through HTTP: upload, meta-train around it, then tune it and noisy copies.

It runs its own service on a throwaway data folder. METAVMC_INSTANCES names the folder of instances.
"""

import os
import tempfile
import time
from pathlib import Path

import metavmc
from metavmc.cli.local import service_url

BEST_KNOWN = {"biqmac/rudy/g05_100.0": 1430, "gset/G1": 11624}


def timed(client, job):
    began = time.perf_counter()
    return client.run(job | {"seed": 0}), time.perf_counter() - began


def measure(client, file, best_known):
    graph = {"id": client.problems.upload(file).id}
    family = {"type": "perturbed_graph", "base": graph, "sigma": 0.3}
    for conditioned in (True, False):
        trained, training = timed(
            client, {"kind": "meta_train", "ensemble": family, "conditioned": conditioned, "search": False}
        )
        job = {"kind": "fine_tune", "problems": [graph, {"ensemble": family, "count": 8}], "steps": 15}
        job["initialization"] = trained.initialization.id
        alone, tuning = timed(client, job | {"refine": False, "bound": False})
        whole, solving = timed(client, job)
        answer = whole.problems[0]
        print(
            f"| {file.name}, {best_known} | {'Conditioned' if conditioned else 'Fixed'} | {training:.1f} s | "
            f"{alone.problems[0].value:.0f}, {alone.groups[0].value.mean:.1f} | {tuning:.2f} s | "
            f"{answer.value:.0f}, {whole.groups[0].value.mean:.1f} | "
            f"{answer.sdp_bound:.2f} | {solving:.2f} s |",
            flush=True,
        )


def main():
    if not (folder := os.environ.get("METAVMC_INSTANCES")):
        print("Skipped: METAVMC_INSTANCES does not name the folder of instances.")
        return
    print("| Graph, best known | Start | Training | Network's cuts | Time | Refined | SDP bound | Time |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as data:
        for name in ("METAVMC_URL", "METAVMC_DATABASE_URL", "METAVMC_BROKER_URL"):
            os.environ.pop(name, None)
        os.environ["METAVMC_DATA"] = data
        with service_url() as url, metavmc.Client(url) as client:
            timed(client, {"kind": "meta_train", "ensemble": {"type": "sk", "n": 8}, "outer_steps": 1})
            for name, best_known in BEST_KNOWN.items():
                measure(client, Path(folder, name), best_known)


if __name__ == "__main__":
    main()
