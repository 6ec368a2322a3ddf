"""Following a job through its wrappers, to the commands that call a test runner directly.

Only commands of a known form are kept. Whatever publishes, or needs sudo or Docker, has no such
form, and so is never taken.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from patchmesh_workspace.ecosystems.declared import containers, github, gitlab, task_runners
from patchmesh_workspace.ecosystems.declared.jobs import (
    UNKNOWN,
    Candidate,
    Job,
    Step,
    join,
    substitute,
)
from patchmesh_workspace.ecosystems.declared.paths import ENTRY_POINTS
from patchmesh_workspace.ecosystems.project_files import ProjectFiles

_ALL_PACKAGES = r"(-r|--recursive|-ws|--workspaces|--if-present)"
_SCRIPT = rf"(npm|pnpm|yarn|bun) ({_ALL_PACKAGES} )*(run )?"
# By language, patterns for commands in the form that `_plain` gives them.
_RUNNERS = {
    "python": r"python3 (-m (pytest|unittest|django test)|\S*manage\.py test"
    r"|(\S*/)?(run_?)?tests?\.py)",
    "node": rf"{_SCRIPT}(test([:-](unit|ci|node|spec|run|cov|coverage))?|cover(age)?|unit)"
    r"|((pnpm|yarn) )?(jest|vitest|mocha)|node --test",
    "go": r"go test|gotestsum",
    "rust": r"cargo (\+\S+ )?(test|nextest)",
}
_PREPARATIONS = {
    "python": r"python3 (manage\.py|-m django) (collectstatic|compilemessages)|pybabel compile"
    r"|alembic upgrade",
    "node": rf"{_SCRIPT}(build|compile)(:(all|ci|libs?|packages))?( {_ALL_PACKAGES})*$",
}
_DATABASE_STEP = re.compile(r"(psql|createdb|createuser) ")
_EXTRA_TOOLS = re.compile(r"(sudo )?apt(-get)? .*install |rustup .*\bnightly|cargo \+nightly")
_INSTALL = re.compile(r"(uv )?pip3? install |uv sync ")
# Programs that only start another one, with their own options.
_LAUNCHER = re.compile(
    r"""(?x) (?: (?:uv|poetry|pdm|pipenv)\ run | uvx | npx | (?:pnpm|yarn)\ exec | xvfb-run | time
    | env | exec | python3\ -m(?=\ (?:pip|tox|nox|hatch|coverage)\b) )
    (?>(?:\ --(?:with|python|group|extra)\ \S++ | \ -\S++)*)\ """
)
_REWRITES = (
    (r"(\S*/)?python[\d.]*+(?>( -[WX] ?\S++| -[bBuIs]++)*)( -[bBuIs]*m)?", r"python3\3"),
    (r"python3 -[bBuIs]+m", "python3 -m"),
    (r"coverage run(?>( --(source|omit|include|rcfile) \S++| -(?!m )\S++)*)", "python3"),
    (r"(\S*/)?py\.?test", "python3 -m pytest"),
    (r"(python3 )?(\S*/)?django-admin(\.py)?", "python3 -m django"),
    (r"(?:python3 )?(?:\./)?(\S+\.py)", r"python3 \1"),
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_OPENS, _CLOSES = ("if", "case", "for", "while", "until"), ("fi", "esac", "done")
_MAX_NESTING = 5
_MAX_CHARACTERS = 300_000
_COST_OF_A_COMMAND = 100  # in characters
_COST_OF_A_WRAPPER = 1500
_MAX_CANDIDATES = 20  # of one job
_MAX_JOBS = 100
_MAX_LINE = 2000


class _Command(NamedTuple):
    words: list[str]
    folder: str
    variables: dict[str, str]
    is_conditional: bool


def find_candidates(files: ProjectFiles, folders: Sequence[str]) -> list[Candidate]:
    """Return the candidates of CI or, for a folder that it does not test, of the task runners."""
    reader = _Reader(files)
    jobs = islice(chain(github.jobs(files), gitlab.jobs(files)), _MAX_JOBS)
    found = [c for job in jobs for c in islice(reader.read(job), _MAX_CANDIDATES)]
    in_ci = {(candidate.folder, candidate.language) for candidate in found}
    for folder in folders:
        for command, names in ENTRY_POINTS.items():
            for path in [p for name in names if files.text(p := join(folder, name))][:1]:
                local = islice(reader.read(Job(path, [Step(command, folder)])), _MAX_CANDIDATES)
                found += [each for each in local if (each.folder, each.language) not in in_ci]
    for job in containers.jobs(files):
        installs = [c.words for c in reader.commands(job.steps[0]) if _is_install(c)]
        variables = job.steps[0].variables
        found.append(Candidate(job.source, "", "", (), variables, installs, (), job.containers))
    return found


def _is_install(command: _Command) -> bool:
    return bool(_INSTALL.match(" ".join(command.words)))


def _after(earlier: Sequence[_Command], candidate: Candidate) -> Candidate:
    """Add to a candidate what the earlier commands of its job, in any folder, do to the machine."""
    certain = (shlex.join(each.words) for each in earlier if not each.is_conditional)
    lines = [" ".join(words) for words in (*(each.words for each in earlier), candidate.words)]
    return candidate._replace(
        database_steps=[s for s in certain if _DATABASE_STEP.match(s) and UNKNOWN not in s],
        has_extra_tools=any(map(_EXTRA_TOOLS.match, lines)),
    )


class _Reader:
    """Reads jobs, up to a total amount of text, since scripts can call each other without end."""

    def __init__(self, files: ProjectFiles) -> None:
        self._files = files
        self._remaining = _MAX_CHARACTERS

    def read(self, job: Job) -> Iterator[Candidate]:
        servers, earlier = list(job.containers), list[_Command]()
        for command in (each for step in job.steps for each in self.commands(step)):
            words, folder, variables, is_conditional = command
            servers += containers.started_by(self._files, folder, words)
            for language, runner in _RUNNERS.items():
                if not is_conditional and re.match(rf"(?:{runner})(?!\S)", " ".join(words)):
                    before = [each for each in earlier if each.folder == folder]
                    installs = [each.words for each in before if _is_install(each)]
                    lines = [shlex.join(each.words) for each in before if not each.is_conditional]
                    prepares = re.compile(_PREPARATIONS.get(language, "(?!)")).match
                    steps = [line for line in lines if prepares(line) and UNKNOWN not in line]
                    found = Candidate(
                        job.source, folder, language, words, variables, installs, steps, [*servers]
                    )
                    yield _after(earlier, found)
                    break
            else:
                earlier.append(command)

    def commands(
        self, step: Step, caller: _Command | None = None, depth: int = 0
    ) -> Iterator[_Command]:
        """Yield a step's simple commands, with each wrapper replaced by what it runs."""
        caller = caller or _Command([], "", {}, False)
        folder, exported = join(caller.folder, step.folder), caller.variables | dict(step.variables)
        local: dict[str, str] = {}
        blocks = int(caller.is_conditional)
        self._remaining -= len(step.script)
        for words in _simple_commands(step.script) if self._remaining > 0 else ():
            self._remaining -= _COST_OF_A_COMMAND
            if self._remaining < 0:
                return
            blocks = max(0, blocks + (words[0] in _OPENS) - (words[0] in _CLOSES))
            words = [substitute(word, exported | local) for word in words]
            is_export = words[0] == "export"
            words = list(filter(None, words[words[0] in ("then", "do", "export", "env") :]))
            assigned = {}
            while words and (match := _ASSIGNMENT.fullmatch(words[0])):
                assigned[match[1]], words = match[2], words[1:]
            if is_export or not words:
                (exported if is_export else local).update({} if blocks else assigned)
            elif words[0] in ("cd", "pushd"):
                folder = join(folder, words[-1] if words[1:] and not blocks else UNKNOWN)
            elif plain := _plain(words):
                command = _Command(plain, folder, exported | assigned, bool(blocks))
                inner = (
                    task_runners.expand(self._files, folder, plain) if depth < _MAX_NESTING else ()
                )
                self._remaining -= _COST_OF_A_WRAPPER * bool(inner)
                yield from (c for each in inner for c in self.commands(each, command, depth + 1))
                yield command


def _simple_commands(script: str) -> Iterator[list[str]]:
    """Yield the words of each command of a script, without redirections and what follows a pipe."""
    for line in script.replace("\r\n", "\n").replace("\\\n", " ").splitlines():
        line = re.sub(r"\$\([^()]*+\)|`[^`]*+`", UNKNOWN, line[:_MAX_LINE])
        lexer = shlex.shlex(re.sub(r" \d>", " >", line), posix=True, punctuation_chars=";&|<>")
        lexer.whitespace_split = True
        try:
            tokens = list(lexer)
        except ValueError:
            continue
        words, is_ended = list[str](), False
        for token in (*tokens, ";"):
            if token in (";", "&&", ";;"):
                yield from [words] if words else ()
                words, is_ended = [], False
            elif token and not token.strip("&|<>"):
                is_ended = True
            elif not is_ended:
                words.append(token)


def _plain(words: Sequence[str]) -> list[str]:
    """Return a command without launchers and coverage tools, with one spelling for each runner."""
    line, previous = " ".join(word.replace(" ", "\0") for word in words), ""
    for _ in range(_MAX_NESTING):
        if line == previous:
            break
        previous = line
        if launcher := _LAUNCHER.match(line):
            line = line[launcher.end() :]
        for pattern, replacement in _REWRITES:
            line = re.sub(rf"^{pattern}(?!\S)", replacement, line)
    return [word.replace("\0", " ") for word in line.split(" ") if word]
