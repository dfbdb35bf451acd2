import pytest

from support import trackers
from support.processes import cli, only_run, python, script

CHILD = """
import os, sys, sitecustomize, visualdl

assert hasattr(sitecustomize, "gc"), "the tests' own sitecustomize has not run"
with visualdl.LogWriter("log") as writer:
    writer.add_scalar("loss", 0.5, int(sys.argv[1]))
exec(sys.argv[2])
"""


def run_parent(source):
    script(CHILD, "child.py")
    return cli("exec", "--to=visualdl", "--", script(f"import os, subprocess, sys\n{source}"))


def test_subprocesses_report_to_their_parents_run_also_through_a_shell():
    run_parent("""
before = dict(os.environ)
subprocess.run([sys.executable, "child.py", "1", "pass"], check=True)
subprocess.run(f"{sys.executable} child.py 2 pass; true", shell=True, env=before, check=True)
assert dict(os.environ) == before
""")
    assert trackers.VISUALDL.read("default").scalars == {"loss": [(1, 0.5), (2, 0.5)]}
    assert (only_run().name, only_run().status) == ("script", "finished")


@pytest.mark.parametrize("ending", ["1 / 0", "os.kill(os.getpid(), 9)"])
def test_a_training_that_dies_fails_the_run_although_its_parent_exits_with_0(ending):
    run_parent(f"subprocess.run([sys.executable, 'child.py', '1', {ending!r}])")
    assert (only_run().status, only_run().metrics) == ("failed", {"loss": [(1, 0.5)]})


def test_a_subprocess_with_an_exec_of_its_own_is_a_run_of_its_own():
    words = ["-m", "runcast", "exec", "--to=visualdl", "--project=own", "child.py", "1", "pass"]
    told = run_parent(f"subprocess.run([sys.executable, *{words}], check=True)").stderr
    assert only_run("own").metrics == {"loss": [(1, 0.5)]}
    assert "no point or save was captured" in told


def test_a_childs_environment_gets_no_credential_and_an_empty_one_stays_empty():
    source = """
        import base64, subprocess, runcast
        options = {"wandb": {"settings": {"api_key": "k" * 40}}}
        runcast.autolog(options, delivery="later")
        assert subprocess.check_output(["/usr/bin/env"], env={}) == b""
        given = subprocess.check_output(["printenv", "RUNCAST_PARENT"])
        assert b"wandb" in base64.b64decode(given) and b"k" * 40 not in base64.b64decode(given)
        print("checked")
    """
    assert python(script(source)).stdout == "checked\n"
