"""What `doctor` and the extras say about installed versions. scripts/check_install.py follows the advice with pip."""

import re
from pathlib import Path

import pytest

from qlib_rl_compat import stack
from qlib_rl_compat.extras import import_extra
from tests.processes import ROOT, python

pytestmark = pytest.mark.one_stack

REFERENCE = {
    "pyqlib": ["0.9.7"],
    "tianshou": ["0.4.10", "numpy (>1.16.0)"],
    "numpy": ["1.23.5"],
    "pandas": ["1.5.3", 'numpy (>=1.20.3) ; python_version >= "3"', "numpy<1; extra == 'test'"],
    "numba": ["0.68.1", "numpy<2.6,>=1.22"],
    "scipy": ["1.15.3", "numpy<2.5,>=1.23.5"],
}
NUMPY_2 = {"numpy": ["2.4.6"]}
PANDAS_3 = {"pandas": ["3.0.0", "numpy>=1.26.0"]}
OLD_NUMBA = {"numba": ["0.57.1", "numpy<1.25,>=1.21"]}


def forget():
    stack.version.cache_clear()
    stack.has.cache_clear()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Puts the records of other releases in front of the real ones."""

    def install(**changes):
        for name, (version, *needs) in {**REFERENCE, **changes}.items():
            lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {needed}" for needed in needs)]
            Path(f"{name}-{version}.dist-info").mkdir()
            Path(f"{name}-{version}.dist-info/METADATA").write_text("\n".join(lines))
        monkeypatch.syspath_prepend(tmp_path)
        forget()

    yield install
    forget()


@pytest.mark.parametrize(
    ("changes", "fixes"),
    [
        ({}, []),
        ({"pyqlib": ["0.1.dev1"]}, []),
        ({**NUMPY_2, "pandas": ["2.2.2", "numpy>=1.23.2"]}, []),
        (NUMPY_2, ['"numpy==1.26.*"']),
        ({**NUMPY_2, **OLD_NUMBA}, ['"numpy==1.24.*"']),
        ({**NUMPY_2, **PANDAS_3, "tianshou": ["1.2.0", "numpy (>=1,<2)"]}, ['"numpy==1.26.*"']),
        ({**NUMPY_2, "scipy": ["1.18.0", "numpy>=2"]}, ['"pandas>=2.2.2" "numpy==2.4.6" "tianshou==0.4.10"']),
        (PANDAS_3, ['"numpy==1.26.*"']),
        ({**PANDAS_3, **OLD_NUMBA}, ['"pandas" "numpy==1.23.5" "tianshou==0.4.10"']),
        ({"pyqlib": ["0.9.5.dev3"]}, ['"pyqlib>=0.9.6" "numpy==1.23.5" "pandas==1.5.3" "tianshou==0.4.10"']),
    ],
)
def test_the_smallest_command_mends_a_stack(installed, changes, fixes):
    installed(**changes)
    assert [problem.fix for problem in stack.problems()] == [f"pip install {fix}" for fix in fixes]


@pytest.mark.parametrize(("tianshou", "tested"), [("0.4.10", "0.4.10"), ("10.0", stack.NEWEST_TIANSHOU)])
def test_going_back_to_tested_code_keeps_a_tested_tianshou(installed, tianshou, tested):
    installed(pyqlib=["0.9.9"], tianshou=[tianshou])
    assert re.fullmatch(f'pip install .*--no-deps ".*0.9.7" "tianshou=={tested}"', stack.known_good_command())


def test_doctor_starts_where_numpy_and_pandas_do_not_load(installed):
    installed(**NUMPY_2)
    for name in ("numpy", "pandas"):
        Path(f"{name}.py").write_text("import os; os.abort()")
    done = python("-m", "qlib_rl_compat", "doctor", check=False)
    assert done.returncode == 1, done.stderr
    assert 'NumPy 2.4.6 does not fit pandas 1.5.3.\n    Fix: pip install "numpy==1.26.*"' in done.stdout


@pytest.mark.parametrize(("module", "provider"), [("pkg_resources", "setuptools<81"), ("yaml", "pyqlib")])
def test_doctor_does_not_take_a_module_for_a_package(module, provider):
    Path("qlib").mkdir()
    Path("qlib/__init__.py").write_text(f"raise ModuleNotFoundError(name={module!r})")
    assert f'Fix: pip install "{provider}" "numpy==' in python("-m", "qlib_rl_compat", "doctor", check=False).stdout


def test_an_extra_that_is_too_old_gets_a_command_that_holds_the_stack(installed):
    installed(pydantic=["1.10.12"])
    command = 'pip install "pydantic>=2" "numpy==1.23.5" "pandas==1.5.3" "tianshou==0.4.10"'
    with pytest.raises(ImportError, match=re.escape(f"but pydantic 1.10.12 is installed. Run: {command}")):
        import_extra("pydantic", "Reading a config", "pydantic>=2")


def test_no_required_dependency_has_a_bound():
    listed = (ROOT / "pyproject.toml").read_text("utf-8").partition("\ndependencies = [")[2].partition("]")[0]
    required = re.findall(r'"(.*)",', listed)
    assert "tianshou" in required
    assert [name for name in required if not re.fullmatch(r"[\w.-]+", name)] == []
