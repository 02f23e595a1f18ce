"""Kernels' machine code on disk, kept only as long as all of its source is unchanged.

numba checks a kernel's own file alone, though it compiles in the helpers and constants of other files. It
names cache files after the function, so a kernel's name here ends in a digest of all those files.
"""

import ast
import hashlib
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numba


def compile_cached(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit(function, cache=True, **options)`. Where no folder can be written, it is not cached."""
    name, digest = function.__qualname__, source_digest(function.__module__)
    function.__qualname__ = f"{name}.{digest}"
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError:
        _warn_uncached()
        return numba.njit(function, **options)
    if not numba.config.DISABLE_JIT:
        _delete_outdated(Path(compiled.stats.cache_path), Path(function.__code__.co_filename).stem, digest)
    return compiled


@cache
def source_digest(module: str) -> str:
    """Of a module and of all that it imports from its top-level package, directly or not."""
    hashes: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) not in hashes:
            hashes[name], imported = _read(name)
            waiting += imported
    return hashlib.sha256(b"".join(hashes[name] for name in sorted(hashes))).hexdigest()[:16]


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """Its hash and its imports. Each file is read once, since an upgrade does not change loaded code."""
    top, *inner = module.split(".")
    for folder in getattr(sys.modules.get(top), "__path__", ()):
        path = Path(folder, *inner)
        for file, package in (path / "__init__.py", module), (Path(f"{path}.py"), module.rpartition(".")[0]):
            if file.is_file():
                source = file.read_bytes()
                imported = _imports(ast.parse(source), package)
                own = [name for name in imported if name.partition(".")[0] == top]
                return hashlib.sha256(source).digest(), own
    return b"", []


def _imports(node: ast.AST, package: str) -> Iterator[str]:
    """The names that may be modules. What only a type checker imports cannot reach a kernel."""
    match node:
        case ast.Import(names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module, names, level):
            yield (origin := resolve_name("." * level + (module or ""), package))
            yield from (f"{origin}.{alias.name}" for alias in names)
        case ast.expr() | ast.If(ast.Name("TYPE_CHECKING"), orelse=[]):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _imports(child, package)


@cache
def _delete_outdated(folder: Path, stem: str, digest: str) -> None:
    """numba would overwrite a file's older kernels, but cannot know them under their other names."""
    for file in folder.glob(f"{stem}.*.nb[ci]"):
        if digest not in file.name:
            with suppress(OSError):
                file.unlink()


@cache
def _warn_uncached() -> None:
    logging.getLogger(__name__).warning(
        "Each process compiles the kernels anew, since no folder for their cache can be written. "
        "Set NUMBA_CACHE_DIR to one that can."
    )
