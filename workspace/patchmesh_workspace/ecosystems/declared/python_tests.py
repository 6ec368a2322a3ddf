"""Correcting a Python project's default commands with what the project says about its tests."""

import re
import shlex
from collections.abc import Iterator, Sequence

from patchmesh_workspace.ecosystems.declared.jobs import UNKNOWN, Candidate, join
from patchmesh_workspace.ecosystems.declared.paths import django_settings
from patchmesh_workspace.ecosystems.project_files import ProjectFiles
from patchmesh_workspace.ecosystems.python import UV_ADD, pip_install

PYTEST = "python3 -m pytest"

_COLLECTED = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
_NOT_COLLECTED = re.compile(r"(.*/)?(tests|[^/]*_tests)\.py")
_ALL_NAMES = "-o 'python_files=test_*.py *_test.py tests.py *_tests.py'"
_PYTEST_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini")
# The options without which tests may not load. Those for reports or parallel runs are dropped.
_PYTEST_OPTION = re.compile(r"--(ds|dc|import-mode|asyncio-mode)=[\w.-]+")
_DJANGO_OPTION = re.compile(r"--(settings|pythonpath|pattern|exclude-tag|top-level-directory)=.+")
_TAKES_VALUE = re.compile(
    r"--(ds|dc|import-mode|asyncio-mode|settings|pythonpath|pattern|(exclude-)?tag|testrunner"
    r"|top-level-directory|verbosity|cov|cov-report|ignore|deselect)|-v(?=$)"
)
_EXAMPLES = re.compile(r"(.*/)?(examples?|samples?|demos?|docs?|bench\w*|templates?|vendor)/.*")
_REQUIREMENT = re.compile(r"([A-Za-z0-9][\w.-]*+(?:\[[\w,-]++\])?) *+(?:[<>=!~][^;@]*+)?")
_OWN_EXTRAS = re.compile(r"\./?\[([\w, -]++)\]")
_NOT_FOR_TESTS = re.compile(
    r"(?i)(pip|wheel|setuptools|build|twine|uv|poetry|pdm|pipenv|hatch|nox|tox.*|virtualenv|codecov|coveralls"
    r"|flake8.*|black|isort|ruff|mypy|pylint|pre-commit|sphinx.*|docs?|lint|.*\bdocs?\b.*\.txt)"
)


def test_command(files: ProjectFiles, default: str, candidates: Sequence[Candidate]) -> str:
    """Return the default command, unless the project shows that it would not run the tests."""
    with_pytest = [c for c in candidates if c.words[1:3] == ["-m", "pytest"]]
    others = [c.words for c in candidates if c.words and UNKNOWN not in "".join(c.words)]
    paths = [path for path in files.tree.paths if path.endswith(".py")]
    collected = list(filter(_COLLECTED.fullmatch, paths))
    if with_pytest and (default or collected):
        options = _pytest_options(files, _joined(with_pytest[0].words[3:]), collected)
    elif default not in ("", PYTEST) or any(map(_needs_own_runner, others)):
        own = [words for words in others if _needs_own_runner(words) and _exists(files, words)]
        return _without_reports(own[0]) if own else default
    elif not collected and (own := [words for words in others if _exists(files, words)]):
        return default if "pytest" in own[0] else _without_reports(own[0])
    elif not default:
        return default
    elif django := _django_by_convention(files):
        return django
    else:
        options = []
    is_configured = any("python_files" in files.text(name) for name in _PYTEST_SETTINGS)
    missed = files.has("tests.py") or (not collected and any(map(_NOT_COLLECTED.fullmatch, paths)))
    return " ".join([PYTEST, *([_ALL_NAMES] if missed and not is_configured else []), *options])


def _django_by_convention(files: ProjectFiles) -> str:
    """Return how a reusable Django application is usually tested, unless it mentions pytest."""
    manifests = " ".join(map(files.text, ("setup.py", *_PYTEST_SETTINGS))).lower()
    has_plugin = "pytest" in manifests or any(files.tree.with_component("conftest.py"))
    if "django" not in manifests or has_plugin or files.has("pytest.ini"):
        return ""
    scripts = (
        f"{folder}{name}.py" for folder in ("", "tests/") for name in ("runtests", "run_tests")
    )
    if script := next(filter(files.has, scripts), None):
        return f"python3 {script}"
    has_settings = files.has("tests/settings.py") and files.has("tests/__init__.py")
    return "python3 -m django test --settings=tests.settings" if has_settings else ""


def _needs_own_runner(words: Sequence[str]) -> bool:
    """Return whether a command prepares what pytest would lack, such as Django's settings."""
    return bool(re.match(r"python3 (-m django|\S*manage\.py|\S*run_?tests?\.py)", " ".join(words)))


def _exists(files: ProjectFiles, words: Sequence[str]) -> bool:
    return words[1] == "-m" or files.has(join("", words[1]))


def _joined(arguments: Sequence[str]) -> list[str]:
    """Return the arguments with each known option and its value as one word."""
    words: list[str] = []
    for word in arguments:
        is_value = words and not word.startswith("-") and _TAKES_VALUE.fullmatch(words[-1])
        if is_value and (words[-1] != "-v" or word.isdigit()):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _without_reports(words: Sequence[str]) -> str:
    """Return a runner's command with only the arguments that say which tests run, and how."""
    if "unittest" in words[:3]:
        return shlex.join(words)
    start = words.index("test") + 1 if "test" in words[:4] else 2
    kept = [
        word
        for word in _joined(words[start:])
        if _DJANGO_OPTION.fullmatch(word) or re.fullmatch(r"(?!auto$)[A-Za-z_][\w./]*", word)
    ]
    return shlex.join([*words[:start], *kept])


def _pytest_options(files: ProjectFiles, words: list[str], collected: list[str]) -> list[str]:
    options = list(filter(_PYTEST_OPTION.fullmatch, words))
    folders = [folder for word in words if files.tree.has_folder(folder := join("", word))]
    outside = [path for path in collected if not path.startswith(tuple(f"{f}/" for f in folders))]
    has_paths = any("testpaths" in files.text(name) for name in _PYTEST_SETTINGS)
    # A job may run a part of the suite, so its folders are used only to keep examples out.
    if outside and all(map(_EXAMPLES.fullmatch, outside)) and not has_paths:
        options += [shlex.quote(folder) for folder in folders if not folder.startswith("-")]
    return options


def preparations(files: ProjectFiles, declared: Sequence[str], has_database: bool) -> list[str]:
    """Return the commands to run before the tests."""
    steps = [step for step in declared if has_database or not step.startswith("alembic")]
    settings = map(files.text, django_settings(files.tree, ""))
    # This storage refuses every static file that is not in the manifest which the command writes.
    if any("ManifestStaticFilesStorage" in text for text in settings):
        steps += [] if "collectstatic" in "".join(steps) else ["python3 manage.py collectstatic"]
    asks = re.compile(r"(?!.*--no-?input).* collectstatic").match
    return [f"{step} --noinput" if asks(step) else step for step in dict.fromkeys(steps)]


def further_installs(
    files: ProjectFiles,
    manager: str,
    setup: Sequence[str],
    test: str,
    candidates: Sequence[Candidate],
) -> list[str]:
    """Return a command that installs what the candidates do and `setup` does not.

    It may fail, since the tests may not need all of it. Packages are named without their versions,
    so that nothing which is already installed is replaced.
    """
    present = set(re.findall(r"[\w./-]+", " ".join(setup).lower()))
    installs = [words for candidate in candidates for words in candidate.installs]
    installs += [["pip", "install", "pytest"]] if PYTEST in test else []
    wanted = {
        (kind, name): None
        for words in installs
        for kind, name in _requested(files, words[3 if words[1] == "pip" else 2 :])
        if name.lower() not in present and not _NOT_FOR_TESTS.fullmatch(name)
    }
    if manager == "uv" and setup:
        options = [f"--{kind} {name}" for kind, name in wanted if kind in ("extra", "group")]
        options += ["--all-extras"] if any("--all-extras" in w for w in installs) else []
        return [f"{UV_ADD} {' '.join(options)} || true"] if options else []
    forms = {"file": "-r {}", "extra": "-e '.[{}]'", "group": "--group {}", "package": "'{}'"}
    arguments = " ".join(forms[kind].format(name) for kind, name in wanted)
    return [f"{pip_install(arguments)} || true"] if arguments and setup and manager == "pip" else []


def _requested(files: ProjectFiles, arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each thing to install. Indexes, URLs and paths are left out."""
    if any(re.match(r"-i$|-f$|--(extra-)?index|--find-links", word) for word in arguments):
        return  # the same names may belong to other packages in the default index
    words = [part for word in arguments for part in re.split(r"(?<=^--group)=|(?<=^-r)(?=.)", word)]
    for previous, word in zip(["", *words], words, strict=False):
        if previous in ("-r", "--requirement"):
            if re.fullmatch(r"\w[\w./-]*", path := join("", word)) and files.has(path):
                yield "file", path
        elif previous in ("--group", "--extra"):
            yield from [(previous[2:], word)] if re.fullmatch(r"\w[\w-]*", word) else ()
        elif extras := _OWN_EXTRAS.fullmatch(word):
            yield from (("extra", name) for name in re.findall(r"\w[\w-]*", extras[1]))
        elif not re.match(
            r"-[ceCtp]$|--(constraint|editable|python|(no|only)-binary|.*-strategy)$", previous
        ):
            match = _REQUIREMENT.fullmatch(word)
            if match and not (files.tree.has_folder(match[1]) or word.endswith((".whl", ".gz"))):
                yield "package", match[1]
