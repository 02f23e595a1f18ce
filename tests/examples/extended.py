"""The package as `docs/extending.md` changes it. Run as a program, it runs the jobs on its standard input.

A `python` block is a new file, and a `diff` block changes one. Both name the file after their language. The
changed files are written to a folder of their own, so that the kernels stay compiled.
"""

import json
import sys
from importlib.util import spec_from_file_location
from pathlib import Path

from tests.examples.manual import ROOT, blocks_of

PAGE = "docs/extending.md"


def patched(source, diff):
    """`@@` separates the hunks. The old lines of each must be in the source just once."""
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("\n" + "".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert source.count(old) == 1, f"{PAGE} is out of date: the source should have once{old}"
        source = source.replace(old, new)
    return source


def changed_modules():
    """The source of each, by its name."""
    sources = {}
    for info, code in blocks_of(PAGE):
        language, path = info.split()
        name, file = "metavmc." + path.removesuffix(".py").replace("/", "."), ROOT / "src/metavmc" / path
        if language == "diff":
            code = patched(sources.get(name) or file.read_text(), code)
        else:
            assert not file.exists(), f"{PAGE} offers {path} as a new file"
        sources[name] = code
    return sources


class Overlay:
    """An import finder that prefers the modules in a folder."""

    def __init__(self, folder):
        self._folder = folder

    def find_spec(self, name, path, target=None):
        file = self._folder / f"{name}.py"
        return spec_from_file_location(name, file) if file.exists() else None


def main(folder):
    for name, source in changed_modules().items():
        (folder / f"{name}.py").write_text(source)
    sys.meta_path.insert(0, Overlay(folder))
    from tests.engine.hosts import Host

    # The host makes each job yield and resume, so an addition must also survive a checkpoint.
    results = {name: Host("yield", 5).finish(job).result for name, job in json.load(sys.stdin).items()}
    json.dump({name: result.model_dump(mode="json") for name, result in results.items()}, sys.stdout)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
