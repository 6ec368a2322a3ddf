"""Commands, with the sandbox and without it."""

import os
import resource

import pytest

from patchmesh_workspace.sandbox.shell import MAX_OUTPUT_BYTES
from patchmesh_workspace.system.files import FileAccessError
from tests.support import processes_with, until


@pytest.fixture(params=["sandbox", "no-sandbox"])
def opened(request, workspace, repo):
    return workspace.checkout(repo.project(sandbox=request.param == "sandbox"), repo.head)


@pytest.fixture
async def checkout(opened):
    async with opened as checkout:
        yield checkout


@pytest.fixture
def mark():
    """A number of seconds to sleep that no other process has."""
    return f"9{int.from_bytes(os.urandom(5))}"


async def test_output_errors_and_the_exit_code_come_back(checkout):
    done = await checkout.run('cd /; echo "it\'s" é; echo bad >&2; exit 3', 10)
    assert (done.exit_code, done.text) == (3, "it's é\nbad\n")
    assert (await checkout.run("pwd", 10)).text == f"{checkout.root}\n"


async def test_a_command_that_reads_standard_input_gets_nothing(checkout):
    done = await checkout.run("cat; read -r line || echo empty", 30)
    assert (done.text, done.cut_short) == ("empty\n", None)


async def test_a_gigabyte_of_output_is_stopped_in_bounded_memory(checkout, mark):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    done = await checkout.run(f"yes | head -c 1000000000; sleep {mark}", 60)
    assert done.cut_short == "flood"
    assert len(done.output) < MAX_OUTPUT_BYTES + 100_000
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000
    await until(lambda: not processes_with(mark))
    assert (await checkout.run("echo next", 10)).text == "next\n"


async def test_a_child_that_holds_the_pipe_delays_nothing_and_ends_with_the_step(opened, mark):
    async with opened as checkout:
        done = await checkout.run(f"sleep {mark} & setsid sleep {mark} & echo left", 30)
        assert (done.text, done.cut_short) == ("left\n", None)
        await until(lambda: len(processes_with(f"sleep\0{mark}")) == 2)
    await until(lambda: not processes_with(mark))


async def test_a_timeout_ends_the_whole_tree_and_spares_earlier_servers(checkout, mark):
    await checkout.run(f"sleep {mark}1 &", 10)
    tree = f"echo began; trap '' TERM; (setsid sleep {mark}2 &); sleep {mark}2 | cat"
    done = await checkout.run(tree, 1)
    assert (done.cut_short, done.text) == ("timeout", "began\n")
    await until(lambda: not processes_with(f"{mark}2"))
    assert processes_with(f"{mark}1")
    assert (await checkout.run("echo next", 10)).text == "next\n"


async def test_a_server_serves_later_commands_of_its_step_only(workspace, repo, mark):
    get = "exec 3<>/dev/tcp/127.0.0.1/8765 && printf 'GET /slug.py\\r\\n\\r\\n' >&3 && cat <&3"
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        await checkout.run(f"MARK={mark} python3 -m http.server -b 127.0.0.1 8765 &", 10)

        async def served():
            return "def slugify" in (await checkout.run(get, 10)).text

        await until(served)
        assert await served()  # its log line had somewhere to go
        async with workspace.checkout(repo.project(), repo.head) as other:
            assert "refused" in (await other.run(get, 10)).text
    await until(lambda: not processes_with(mark))


async def test_killing_the_runner_loses_no_file_and_the_step_goes_on(checkout):
    await checkout.run("echo kept >file.txt; kill -9 $PPID; kill -9 0", 1000)
    assert (await checkout.run("cat file.txt", 10)).text == "kept\n"
    assert [change.path for change in await checkout.changes.collect()] == [b"file.txt"]


async def test_a_sandbox_killed_from_outside_is_started_again(workspace, repo):
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        await checkout.run("echo kept >file.txt", 10)
        os.kill(checkout._shell.pid, 9)
        await until(lambda: not checkout._shell.alive)
        assert (await checkout.run("cat file.txt", 10)).text == "kept\n"
        assert checkout.files.read("file.txt") == b"kept\n"


async def test_a_command_that_cannot_be_passed_on_is_refused(checkout):
    for command in ("a\0b", "x" * 200_000):
        with pytest.raises(FileAccessError):
            await checkout.run(command, 10)
