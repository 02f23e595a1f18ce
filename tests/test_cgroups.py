"""Memory limits, on made-up /proc and /sys trees."""

import subprocess
import sys

import pytest
from tests.harness import SmallDisk

from metavmc import cgroups

V1, V2, NO_LIMIT = "sys/fs/cgroup/memory", "sys/fs/cgroup", 9223372036854771712

LAYOUTS = {
    "v2 container": ("0::/", "", {f"{V2}/memory.max": 500}),
    "v2 limit on an ancestor": (
        "0::/slurm/job/step",
        "",
        {f"{V2}/slurm/job/step/memory.max": "max", f"{V2}/slurm/job/memory.max": 500},
    ),
    "v2 lowest of several": (
        "0::/a/b/c",
        "",
        {f"{V2}/a/b/c/memory.max": 700, f"{V2}/a/b/memory.max": 500, f"{V2}/a/memory.max": 600},
    ),
    "v2 beside another group": ("0::/a", "", {f"{V2}/a/memory.max": 500, f"{V2}/b/memory.max": 100}),
    "v2 mounted elsewhere": (
        "0::/a",
        r"30 1 0:26 / /my\040groups rw shared:4 - cgroup2 none rw",
        {"my groups/a/memory.max": 500},
    ),
    "v1 limit on an ancestor": (
        "5:cpu:/b\n4:memory:/a/b\n0::/",
        "",
        {
            f"{V1}/a/b/memory.limit_in_bytes": NO_LIMIT,
            f"{V1}/a/memory.limit_in_bytes": 500,
            f"{V1}/b/memory.limit_in_bytes": 100,
        },
    ),
    "v1 container": ("4:memory:/docker/id", "", {f"{V1}/memory.limit_in_bytes": 500}),
    "v1 group inside a container": (
        "4:cpu,memory:/docker/id/inner",
        "40 36 0:36 /docker/id /groups ro - cgroup cgroup rw,cpu,memory",
        {"groups/memory.limit_in_bytes": 900, "groups/inner/memory.limit_in_bytes": 500},
    ),
    "v1 limit out of sight": (
        "4:memory:/",
        "",
        {
            f"{V1}/memory.limit_in_bytes": NO_LIMIT,
            f"{V1}/memory.stat": "rss 1\nhierarchical_memory_limit 500",
        },
    ),
}


@pytest.mark.parametrize(("groups", "mounts", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_lowest_limit_around_the_process_counts(tmp_path, groups, mounts, files):
    for name, text in {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts, **files}.items():
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
    assert cgroups.memory_limit(tmp_path) == 500


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert cgroups.memory_limit(tmp_path) >= NO_LIMIT


IN_CONTAINER = """
import metavmc
from metavmc.engine.kernels.backends import NUMBA
from metavmc_service.settings import load_settings

print(load_settings().max_read_memory_gb, NUMBA.batch_bytes // 2**20)
for n, settings in (1000, {"hidden": 16000, "steps": 1}), (6000, {"steps": 0, "time_limit": 1}):
    try:
        metavmc.run({"kind": "fine_tune", "problems": [{"ensemble": {"type": "sk", "n": n}}], **settings})
    except metavmc.MetaVMCError as error:
        print(error)
"""


@pytest.mark.skipif(not SmallDisk.possible(), reason="a made-up limit needs user namespaces")
def test_jobs_and_reading_keep_to_a_containers_limit():
    limit = (
        f"mount -t tmpfs groups /{V2} && mkdir /{V1} && "
        f"echo {640 * 2**20} | tee /{V2}/memory.max > /{V1}/memory.limit_in_bytes"
    )
    command = [
        "unshare",
        "-Urm",
        "sh",
        "-c",
        f'{limit} && exec "$@"',
        "sh",
        sys.executable,
        "-c",
        IN_CONTAINER,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.startswith("0.625 160\n"), done.stderr
    assert done.stdout.count("the limit here is 0.3 GiB") == 2, done.stdout
