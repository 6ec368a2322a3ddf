"""The manual's examples work, and its links lead somewhere."""

import asyncio
import re
import shlex
import sys
from pathlib import Path

import pytest

from patchmesh.cli.parser import build_parser
from patchmesh_domain.settings.parsing import parse
from patchmesh_domain.settings.schema import OperatorSettings, ProjectSettings
from patchmesh_models.scripted import by_role
from tests.agents.evidence.stories import ADD_TEST
from tests.support import DONE, FIX, HAPPY, Cli

FIX_WITH_A_TEST = by_role(HAPPY | {"coder": [[FIX, ADD_TEST], DONE]})

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}


def examples(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```$", re.S | re.M)
    found = [(path.name, text) for path, page in PAGES.items() for text in pattern.findall(page)]
    assert found
    return found


def command_lines(script):
    return re.findall(r"^patchmesh (.*?)(?: [>|&<].*)?$", script.replace("\\\n", ""), re.M)


def test_every_command_line_is_one_that_patchmesh_takes():
    parser = build_parser()
    for _, script in examples("sh"):
        for line in command_lines(script):
            assert parser.parse_args(shlex.split(line, comments=True)).handler


def test_every_command_is_in_the_manual():
    names = re.findall(r"^    ([a-z-]+) ", build_parser().format_help(), re.M)
    assert len(names) > 30
    assert [n for n in names if not re.search(f"`{n}[ `]", PAGES[ROOT / "docs/commands.md"])] == []


def test_every_settings_file_is_valid():
    for name, text in examples("toml"):
        parse(text.encode(), ProjectSettings if "[grants]" in text else OperatorSettings, name)


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for path, page in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page):
            target = (path.parent / file).resolve() if file else path
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.M)
            anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{path.name}: {file}#{anchor}")
    assert broken == []


@pytest.mark.parametrize(
    ("page", "says"), [("commands.md", "passed patchmesh/slugify-"), ("search.md", "upload.py")]
)
async def test_a_python_example_runs(cli, repo, model, tmp_path, page, says):
    model.script = FIX_WITH_A_TEST
    repo.commit({"upload.py": "def retry_upload():\n    pass\n"})
    (program,) = [text for name, text in examples("python") if name == page]
    program = program.replace("/tmp/index", str(tmp_path / "index"))
    done = await Cli(repo.path, cli.env, sys.executable)("-c", program)
    assert done.stdout.startswith(says), done.stderr


async def test_the_readmes_commands_take_a_task_into_the_working_tree(cli, repo, model):
    model.script = FIX_WITH_A_TEST
    (script,) = [text for name, text in examples("sh") if name == "README.md" and "my-repo" in text]
    for line in command_lines(script):
        done = await cli(*shlex.split(line, comments=True))
        assert done.returncode == 0, done.stderr
    assert "0-9" in await asyncio.to_thread((repo.path / "slug.py").read_text)
