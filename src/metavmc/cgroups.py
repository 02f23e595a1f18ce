"""The memory limit that Linux's control groups put on this process, as in a container or a batch job."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

_LIMIT_FILES = {
    "memory.max": r"\A(\d+)",  # Version 2. Without a limit, it holds "max".
    "memory.limit_in_bytes": r"\A(\d+)",
    "memory.stat": r"hierarchical_memory_limit (\d+)",  # Version 1 counts the groups out of sight here.
}
_USUAL_MOUNTS = {"": "/sys/fs/cgroup", "memory": "/sys/fs/cgroup/memory"}
"""By controller. Version 2 names none."""


@cache
def memory_limit(root: Path = Path("/")) -> int:
    """In bytes, the lowest of its group and those around it. Without one, more than any machine has."""
    found = (
        re.search(pattern, _read(folder / name))
        for folder in _groups(root)
        for name, pattern in _LIMIT_FILES.items()
    )
    return min((int(limit[1]) for limit in found if limit), default=2**63 - 1)


def _groups(root: Path) -> Iterator[Path]:
    """The folders of the process's group and of its ancestors."""
    for controllers, group in re.findall(
        r"^\d+:([^:]*):(.*)", _read(root / "proc/self/cgroup"), re.MULTILINE
    ):
        for controller in _USUAL_MOUNTS.keys() & controllers.split(","):
            for top, mount in _mounts(root, controller):
                if (path := PurePosixPath(group)).is_relative_to(top):
                    inner = path.relative_to(top)
                    yield from (root / mount.lstrip("/") / part for part in (inner, *inner.parents))


def _mounts(root: Path, controller: str) -> Iterator[tuple[str, str]]:
    """The group at the top of each mount, which in a container is often its own, and the mount point."""
    yield "/", _USUAL_MOUNTS[controller]
    mounts = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)"
    for top, mount, kind, options in re.findall(mounts, _read(root / "proc/self/mountinfo"), re.MULTILINE):
        if controller in (options.split(",") if kind == "cgroup" else [""]):
            yield _unescaped(top), _unescaped(mount)


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
