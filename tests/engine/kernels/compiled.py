"""Compile Triton kernels for an H100 without one. The interpreter accepts much that the compiler refuses.

`compiled(launches)` calls a module-level function in a new process, where each kernel launch compiles, with
the specialisation that its real arguments give, and runs nothing. So `launches` calls the ordinary wrappers,
on CPU tensors of realistic shapes. By hand, it prints each kernel's needs, and can keep its assembly:

    python tests/engine/kernels/compiled.py FILE FUNCTION [FOLDER]
"""

import inspect
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parents[3]
SHARED_BYTES = 227 * 1024
REGISTERS = 65_536


def compiled(launches):
    """Each compilation's `name`, `constants`, `warps`, `registers`, `spilled` and `shared` bytes."""
    command = [sys.executable, __file__, inspect.getfile(launches), launches.__name__]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    assert done.returncode == 0, done.stderr[-6000:]
    kernels = [SimpleNamespace(**json.loads(line)) for line in done.stdout.splitlines()]
    assert kernels, "no kernel was launched"
    for kernel in kernels:  # Only a launch would check these.
        assert kernel.shared <= SHARED_BYTES, kernel
        assert kernel.registers * 32 * kernel.warps <= REGISTERS, kernel
    return kernels


def _describe(kernel, constants, folder):
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    if folder:
        for stage in ("ttgir", "ptx", "sass"):
            Path(folder, f"{kernel.name}-{kernel.hash[:6]}.{stage}").write_text(kernel.asm[stage])
    return {
        "name": kernel.name,
        "hash": kernel.hash[:6],
        "constants": constants,
        "warps": kernel.metadata.num_warps,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": kernel.metadata.shared,
    }


def _main(file, function, folder=None):
    os.environ["TRITON_INTERPRET"] = "0"
    sys.path[0] = str(ROOT)
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
        )
    )
    run, seen = JITFunction.run, set()

    def compile_only(self, *arguments, grid, warmup, **named):
        if not callable(grid):
            assert all(size <= 65_535 for size in grid[1:]), f"{self}: the grid {grid} is beyond CUDA's"
        kernel = run(self, *arguments, grid=grid, warmup=True, **named)
        if kernel.hash not in seen:
            seen.add(kernel.hash)
            given = dict(zip(self.arg_names, arguments, strict=False)) | named
            constants = {p.name: str(given.get(p.name, p.default)) for p in self.params if p.is_constexpr}
            print(json.dumps(_describe(kernel, constants, folder)), flush=True)

    JITFunction.run = compile_only
    runpy.run_path(file)[function]()


if __name__ == "__main__":
    _main(*sys.argv[1:])
