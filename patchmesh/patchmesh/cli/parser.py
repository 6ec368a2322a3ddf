"""The commands and their options."""

import argparse
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> "NoReturn":
        from patchmesh_domain.redaction import redact

        self.exit(2, f"{self.prog}: {redact(message)} (see `{self.prog} --help`)\n")


class _Version(argparse.Action):
    def __call__(self, *_: "Any", **__: "Any") -> None:
        from importlib.metadata import version

        print(f"patchmesh {version('patchmesh')}")
        sys.exit(0)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="patchmesh",
        description="Takes a task and a git repository, and returns a tested, reviewed branch.",
        epilog='Start with: patchmesh run "what should change"',
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add(
        name: str, handler: str, about: str, *, task: bool = False, reports: bool = True
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.set_defaults(handler=handler)
        if task:
            command.add_argument("id", metavar="ID", help="an id, a unique prefix, or `last`")
        if reports:
            command.add_argument("--json", action="store_true", help="print one JSON value")
        return command

    _task_options(add("run", "tasks:run", "submit a task and follow it"))
    _task_options(add("submit", "tasks:submit", "submit a task and print its id"))
    command = add("list", "inspection:list_tasks", "list tasks, newest first")
    command.add_argument("-n", "--limit", type=_count, default=100, help="how many (default: 100)")
    add("show", "inspection:show", "show a task's steps, evidence and cost", task=True)
    add("watch", "tasks:watch", "follow a task", task=True)
    add("diff", "inspection:diff", "print a task's work so far as a patch", task=True)
    command = add("log", "inspection:log", "print a task's events and its agents' turns", task=True)
    command.add_argument("step", nargs="?", metavar="STEP", help="only this step, uncut")
    command = add("reply", "tasks:reply", "answer a task, hint, or follow up", task=True)
    command.add_argument("text", metavar="TEXT", help="the text, `-` for standard input, or @FILE")
    _pause(command)
    _login(command)
    command = add("approve", "tasks:approve", "let a task that waits for you go on", task=True)
    command.add_argument("--budget", metavar="USD", help="the most that the whole task may cost")
    _pause(command)
    command = add("rewind", "tasks:rewind", "go back to just after a step", task=True)
    command.add_argument("step", metavar="STEP", help="as `show` lists it")
    add("cancel", "tasks:cancel", "stop a task, keeping its work", task=True)
    command = add("resume", "tasks:resume", "go on with a task after a stop", task=True)
    _caps(command)
    _login(command)
    command = add("apply", "results:apply", "bring a task's result into your files", task=True)
    command.add_argument("--repo", metavar="PATH", help="the working tree (default: here)")
    command = add("checkout", "results:checkout", "open a task's result in a folder", task=True)
    command.add_argument("folder", metavar="DIR", help="a new or empty folder")
    _login(command)
    command = add("review", "tasks:review", "run the checks and the reviewer on a change")
    about = "a branch, tag or commit; or a pull request's URL or #N"
    command.add_argument("ref", metavar="REF|PR", help=about)
    command.add_argument("--base", metavar="REF", help="its target (default: the default branch)")
    _shared_options(command)
    command = add("memory", "memory:memory", "list or delete what a repository's tasks taught")
    command.add_argument("--repo", default=".", metavar="PATH|URL")
    command.add_argument("--forget", metavar="ID", help="an id, a unique prefix, or `all`")
    command = add("stats", "reports:stats", "success and cost figures, from the task log")
    option = command.add_argument
    option("--by", choices=("role", "model", "repository", "owner", "day", "flow"))
    option("--since", metavar="DATE", help="from this UTC day, or a number of days such as 7d")
    option("--repo", metavar="PATH|URL", help="only this repository's tasks")
    option("--owner", metavar="NAME", help="only this owner's tasks")
    option("--csv", action="store_true", help="print CSV")
    command = add("eval", "evaluate:evaluate", "run the tasks of a SWE-bench file")
    option = command.add_argument
    option("file", metavar="FILE", help="JSONL, as SWE-bench has it")
    option("--flow", action="append", metavar="FLOW", help="once for each flow to compare")
    option("--instance", action="append", metavar="ID", help="only these; * stands for any text")
    option("--model", action="append", metavar="[ROLE=]PROVIDER:NAME")
    option("--budget", metavar="USD", help="the most that all the tasks together may cost")
    option("--token-cap", metavar="N", help="the same, for a model with no price")
    option("--task-budget", metavar="USD", help="the most that one task may cost")
    option("--parallel", type=_count, default=4, metavar="N", help="tasks at once (default: 4)")
    option("--repos", metavar="DIR|URL", help="where OWNER/NAME is found (default: GitHub)")
    option("--test", metavar="COMMAND", help="judges each result, where a line names none")
    option("--settings", metavar="FILE", help="a patchmesh.toml, where a line names none")
    option("--out", metavar="DIR", help="for the predictions and the report (default: FILE.eval)")
    option("--no-sandbox", action="store_true", help="run commands unconfined")
    command = add("retro", "tasks:retro", "propose changes to roles and skills, from incidents")
    about = "an incident of your own; `-` for standard input, or @FILE"
    command.add_argument("text", nargs="?", metavar="TEXT", help=about)
    command.add_argument("--repo", default=".", metavar="PATH|URL")
    command.add_argument("--model", action="append", metavar="PROVIDER:NAME")
    command.add_argument("--no-sandbox", action="store_true", help="run its searches unconfined")
    _caps(command)
    add("matrix", "reports:matrix", "show what each role of the team flow may read and write")

    command = add("search", "search:search", "find the code that bears on a text")
    command.add_argument("query", metavar="QUERY", help="words or a report; `-` for standard input")
    command.add_argument("-k", type=_count, default=10, metavar="N", help="how many (default: 10)")
    _folder_options(command)
    _folder_options(add("index", "search:index", "index a folder, so that searches are quick"))
    command = add("up", "mesh:up", "keep a local mesh running")
    command.add_argument("--scale", action="append", default=[], metavar="ROLE=N")
    command.add_argument("--detach", action="store_true", help="return once it is up")
    add("down", "mesh:down", "stop the local mesh")
    add("status", "serve:status", "show the mesh's processes and queues")
    command = add("worker", "mesh:worker", "serve roles of a mesh", reports=False)
    command.add_argument("roles", nargs="+", metavar="ROLE")
    command.add_argument("--slots", type=_count, default=64, help="steps at once, for each role")
    command.add_argument("--no-sandbox", action="store_true", help="accept --no-sandbox tasks")
    _metrics(command)
    _metrics(add("orchestrator", "mesh:orchestrator", "run the flows of a mesh", reports=False))
    command = add("serve", "serve:serve", "serve the HTTP API of a mesh", reports=False)
    command.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    command.add_argument("--port", type=_port, default=8420, help="default: 8420; 0 for any")
    command = add("token", "admin:token", "create, list or revoke the HTTP API's tokens")
    command.add_argument("action", choices=("create", "list", "revoke"))
    command.add_argument("name", nargs="?", metavar="NAME", help="the owner of its tasks")
    option = command.add_argument
    option("--repo", action="append", metavar="PATH|URL", help="one that it may use, or PARENT/*")
    option("--budget", metavar="USD", help="for all its tasks, each day (default: 50)")
    option("--grants", action="store_true", help="its tasks get what `trust` has granted")
    option("--operator", action="store_true", help="any repository, and anyone's task")
    add("github-event", "serve:event", "act on the event of a GitHub Actions run")
    command = add("backup", "admin:backup", "write the mesh's tasks and memory to a file")
    command.add_argument("file", metavar="FILE")
    command = add("restore", "admin:restore", "fill an empty mesh from a backup")
    command.add_argument("file", metavar="FILE")

    add("setup", "setup:setup", "install the programs that patchmesh needs")
    command = add("doctor", "doctor:doctor", "say what is wrong")
    command.add_argument("--repo", default=".", metavar="PATH|URL")
    command.add_argument("--no-sandbox", action="store_true", help="try the checks unconfined")
    command = add("init", "onboarding:init", "write the project's commands to patchmesh.toml")
    command.add_argument("--repo", default=".", metavar="PATH")
    command = add("trust", "onboarding:trust", "grant what patchmesh.toml and .mcp.json ask for")
    command.add_argument("--repo", default=".", metavar="PATH|URL")
    command.add_argument("--yes", action="store_true", help="do not ask")
    command.add_argument("--revoke", action="store_true", help="end the grant")
    command = add("demo", "demo:demo", "solve a task in a small example repository")
    command.add_argument("--no-sandbox", action="store_true", help="run commands unconfined")
    command = add("completion", "setup:completion", "print a shell's script", reports=False)
    command.add_argument("shell", choices=("bash", "zsh", "fish"))
    return parser


def _task_options(command: argparse.ArgumentParser) -> None:
    option = command.add_argument
    about = "what should change; `-` for standard input, @FILE, or a GitHub issue's URL"
    option("text", metavar="TEXT", help=about)
    option("--base", metavar="REF", help="the commit to start from (default: HEAD)")
    option("--dirty", action="store_true", help="start from your uncommitted work")
    option("--flow", metavar="FLOW", help="auto (default), solo, quick, standard or team")
    option("--approve", metavar="WHAT", help="wait for you: none, plan or all (a team's default)")
    option("--parallel", action="store_true", help="build a team's independent modules at once")
    option("--attempts", metavar="N", help="run N coders on each step, and keep the best")
    option("--pr", action="store_true", help="open a pull request")
    option("--ci", action="store_true", help="also wait for its CI, and mend what fails")
    option("--merge", action="store_true", help="also merge it once CI is green")
    _shared_options(command)


def _shared_options(command: argparse.ArgumentParser) -> None:
    option = command.add_argument
    option("--repo", default=".", metavar="PATH|URL", help="the repository (default: here)")
    option("--doc", action="append", metavar="PATH|URL", help="a PDF, web page or text to go by")
    option("--check", action="append", metavar="COMMAND", help="a command that must pass")
    option("--model", action="append", metavar="[ROLE=]PROVIDER:NAME")
    option("--fallback-model", metavar="PROVIDER:NAME", help="for when the model is overloaded")
    _caps(command)
    option("--key", metavar="TEXT", help="the same key gives the same task")
    option("--no-sandbox", action="store_true", help="run the agents' commands unconfined")


def _folder_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--repo", default=".", metavar="PATH|URL", help="any folder (default: here)"
    )
    command.add_argument("--budget", metavar="USD", help="the most that models may cost")


def _login(command: argparse.ArgumentParser) -> None:
    about = "the task's URL again, with its token; or the path that its folder was moved to"
    command.add_argument("--repo", metavar="PATH|URL", help=about)


def _pause(command: argparse.ArgumentParser) -> None:
    about = "only if the task is still at this stop: `pause` in its JSON"
    command.add_argument("--pause", metavar="NAME", help=about)


def _caps(command: argparse.ArgumentParser) -> None:
    command.add_argument("--budget", metavar="USD", help="the most that the task may cost")
    command.add_argument("--token-cap", metavar="N", help="the same, for a model with no price")


def _metrics(command: argparse.ArgumentParser) -> None:
    about = "serve /healthz, /readyz and /metrics"
    command.add_argument("--metrics-listen", metavar="[HOST:]PORT", help=about)


def _port(text: str) -> int:
    if not text.isdecimal() or len(text) > 5 or int(text) > 65_535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port")
    return int(text)


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 10**9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
