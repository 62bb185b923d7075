"""Run the tests and the three workflow commands on Windows' own Python and wheels, under Wine: ``tox -e windows``.

For x86-64 Linux. It needs wine, the MinGW binutils, micromamba and uv on the PATH. Further arguments go to pytest.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMON = ("torch==2.13.0", "pyqlib==0.9.7")
NEWEST = (*COMMON, "tianshou==2.1.0")
REFERENCE = (*COMMON, "tianshou==0.4.10", "numpy<1.24", "pandas==1.5.3")
TOOLS = {
    "wine": "apt-get install wine wine64",
    "x86_64-w64-mingw32-ld": "apt-get install binutils-mingw-w64-x86-64",
    "micromamba": "see https://mamba.readthedocs.io",
    "uv": "pip install uv",
}
MICROSOFT_RUNTIME = "ucrtbase,msvcp140,vcruntime140,vcruntime140_1,vcomp140,concrt140"


def call(*command, **options):
    subprocess.run([str(part) for part in command], check=True, **options)


def as_windows(path):
    return "Z:" + str(path).replace("/", "\\")


class Stack:
    def __init__(self, home, **variables):
        self.home, self.python = home, home / "python"
        self.variables = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "VIRTUAL_ENV"))},
            "WINEPREFIX": str(home / "wine"),
            "WINEDEBUG": "-all",
            "WINEPATH": ";".join(map(as_windows, (self.python, self.python / "Library/bin"))),
            # Microsoft's C runtime before Wine's, and no offer to install Mono or Gecko. Wine's mount manager
            # triples the time of each os.stat.
            "WINEDLLOVERRIDES": f"{MICROSOFT_RUNTIME}=native,builtin;mscoree,mshtml,mountmgr.sys=",
            "KMP_AFFINITY": "disabled",  # Wine has no processor map for torch's OpenMP
            **variables,
        }

    def build(self, requirements):
        if not (self.python / "python.exe").exists():
            call(
                "micromamba",
                "create",
                "-qy",
                "-p",
                self.python,
                "--platform=win-64",
                "-c",
                "conda-forge",
                "python=3.11",
            )
        target = ("--python-platform=x86_64-pc-windows-msvc", "--python-version=3.11")
        packages = ("--reinstall-package=qlib-rl-compat", f"{ROOT}[test]", *requirements)
        call("uv", "pip", "install", "-q", *target, "--target", self.python / "Lib/site-packages", *packages)
        library = self.home / "wine/drive_c/windows/system32/bcryptprimitives.dll"
        if not library.parent.exists():
            call("wine", "winecfg", "-v", "win10", env=self.variables)
        if not library.exists():
            self._supply_random_bytes(library)

    def _supply_random_bytes(self, library):
        """Extensions written in Rust call ProcessPrng, which Wine 8 lacks. This library forwards it."""
        exports, nothing = self.home / "exports.def", self.home / "nothing.o"
        exports.write_text(f"LIBRARY {library.stem}\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        call("x86_64-w64-mingw32-as", "-o", nothing, input=b"\n")
        call("x86_64-w64-mingw32-ld", "--shared", "--entry=0", "-o", library, nothing, exports)

    def run(self, *arguments, folder):
        """Under Wine, Python starts only if all three of its streams are pipes."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = ["wine", self.python / "python.exe", "-m", *arguments]
        with subprocess.Popen(command, cwd=folder, env=self.variables, **pipes) as process:
            process.stdin.close()
            for output in iter(process.stdout.read1, b""):
                sys.stdout.buffer.write(output)
                sys.stdout.flush()
        if process.returncode:
            sys.exit(f"Failed under Wine: python -m {' '.join(arguments)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, required=True, help="where the stack is built and kept")
    options, for_pytest = parser.parse_known_args()
    for tool, source in TOOLS.items():
        if not shutil.which(tool):
            sys.exit(f"{tool} is not on the PATH: {source}")
    home = options.home.resolve()
    # The last bits depend on the build of torch, so the weights are compared with those of stock Qlib on Windows.
    stock, stock_results = Stack(home / "stock", QLIB_RL_COMPAT="off"), as_windows(home / "stock_results.json")
    stock.build(REFERENCE)
    stock.run("tests.policies.same_bits", stock_results, folder=ROOT)
    stack = Stack(home, STOCK_RESULTS=stock_results)
    stack.build(NEWEST)
    stack.run("pytest", "-q", "-p", "no:cacheprovider", "-m", "not ray and not sb3", *for_pytest, folder=ROOT)
    if not for_pytest:
        with tempfile.TemporaryDirectory() as folder:
            for command in (("prepare", "--sample", "--out"), ("train",), ("report",)):
                stack.run("qlib_rl_compat", *command, "demo", folder=folder)


if __name__ == "__main__":
    main()
