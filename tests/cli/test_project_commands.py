import inspect
import shutil

import pytest

from qlib_rl_compat import cli, execution
from tests.processes import ROOT, run

pytestmark = pytest.mark.one_stack


def test_help_and_report_start_without_qlib_or_torch():
    shutil.copytree(ROOT / "tests/execution/project/format_4", "p")
    program = """
        import contextlib, sys
        from qlib_rl_compat import cli, execution

        with contextlib.suppress(SystemExit):
            cli.main(["--help"])
        assert "pandas" not in sys.modules
        assert cli.main(["report", "p"]) == 0
        execution.prepare, execution.train, execution.evaluate
        print(sorted({"torch", "qlib", "tianshou"} & set(sys.modules)))
    """
    assert run(program).stdout.splitlines()[-1] == "[]"


@pytest.mark.parametrize(("command", "required"), [("prepare", "--out"), ("train", ""), ("report", "")])
def test_a_commands_options_are_the_arguments_of_its_function(command, required):
    options = vars(cli._parser().parse_args([command, *required.split(), "p"]))
    assert set(options) - {"command"} == set(inspect.signature(getattr(execution, command)).parameters)
