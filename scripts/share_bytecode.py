"""Give this tox environment the bytecode that its siblings have compiled, which saves each of them a slow first import.

uv links one copy of a package's files into every environment, so a source that is the same file has the same bytecode.
"""

import contextlib
import os
import sys
import sysconfig
from pathlib import Path


def borrow(theirs: Path, ours: Path) -> None:
    suffix = f".{sys.implementation.cache_tag}.pyc"
    for folder, subfolders, files in os.walk(theirs):
        here = Path(folder)
        if here.name != "__pycache__":
            continue
        subfolders.clear()
        there = ours / here.relative_to(theirs)
        for name in files:
            source = name[: -len(suffix)] + ".py"
            # A sibling may be half built, or hold another release. Python then compiles the file as usual.
            with contextlib.suppress(OSError):
                if name.endswith(suffix) and os.path.samefile(here.parent / source, there.parent / source):
                    there.mkdir(exist_ok=True)
                    os.link(here / name, there / name)


def main() -> None:
    environment, packages = Path(sys.prefix), Path(sysconfig.get_path("purelib"))
    siblings = [each for name in ("quick", "ts*") for each in environment.parent.glob(name) if each != environment]
    for sibling in sorted(siblings, key=os.path.getmtime)[:4]:  # the first built have imported the most
        borrow(sibling / packages.relative_to(environment), packages)


if __name__ == "__main__":
    main()
