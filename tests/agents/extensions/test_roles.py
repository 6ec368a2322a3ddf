"""The repository's own roles and skills."""

import pytest
from msgspec.structs import replace

from patchmesh_agents.extensions.claude_folder import MAX_ROLES, read_roles, read_skills
from patchmesh_agents.extensions.frontmatter import MarkdownFile
from patchmesh_agents.extensions.roles import read_role
from patchmesh_agents.roles.builtin import built_in_role, evidence_rules
from patchmesh_agents.roles.model_choice import model_for
from patchmesh_agents.tools.command_patterns import require_allowed
from patchmesh_agents.tools.tool import ToolError
from patchmesh_models.access import ProviderCredentials
from tests.support import DONE, FIX, HAPPY, PASS, Call, bash, write

MIGRATOR = (
    "\ufeff---\nname: Database-Migrator\n"
    "description: Use for schemas. Examples: <example>Context: a column\\nuser: 'add'</example>\n"
    "tools: Read, write, MultiEdit, WebFetch, Bash(git log:*)\nmodel: opus\ncolor: red\n"
    "---\nYou write migrations.\n\n---\nNever drop a column.\n"
).replace("\n", "\r\n")


def agent(name, more="", prompt="Work."):
    text = f"---\nname: {name}\ndescription: Helps.\n{more}\n---\n{prompt}"
    return {f".claude/agents/{name}.md": text}


def role_with(more):
    ((path, text),) = agent("own", more).items()
    return read_role(path, MarkdownFile.parse(text.encode())).role


async def read(reader, workspace, repo):
    notices = []
    mirror = await workspace.mirror(str(repo.path), repo.head)
    return await reader(mirror, repo.head, notices), notices


async def test_own_roles_get_a_plans_steps_and_only_what_their_files_allow(team):
    auditor = agent("auditor", "tools: [Read, Bash]")
    team.repo.commit({".claude/agents/db/migrator.md": MIGRATOR, **auditor})
    steps = [
        {"id": "audit", "title": "Look", "role": "auditor", "files": ["slug.py"]},
        {"id": "db", "title": "Migrate", "role": "database-migrator", "needs": ["audit"]},
    ]
    script = {
        "translator": [Call("Finish", size="large", requirements=["Digits"], criteria=["Kept"])],
        "researcher": [Call("Finish")],
        "planner": [Call("Finish", steps=steps)],
        "auditor": [
            [bash("echo x >audit.txt; rm test_slug.py"), write("b", "b")],
            Call("Finish", summary="No index on titles."),
        ],
        "database-migrator": [
            [bash("git log --oneline"), bash("git log && touch c")],
            [FIX, write("001.sql", "SELECT 1;")],
            DONE,
        ],
        "verifier": [PASS],
    }
    report = await team.run(script, flow="standard")
    assert report.status == "passed"
    assert team.repo.changed(report.branch) == ["001.sql", "slug.py"]
    planner = team.requests(role="planner")[0].text
    assert "- database-migrator: Use for schemas." in planner
    assert "- auditor: Changes no file." in planner
    request = team.requests("step-db")[0]
    assert (request.role, request.model) == ("database-migrator", "claude-opus-5-6")
    assert (
        request.system
        == f"You write migrations.\n\n---\nNever drop a column.\n\n{evidence_rules()}"
    )
    assert request.tools == ["Read", "Write", "Edit", "Bash", "Finish"]
    assert "No index on titles." in request.text
    assert [result.is_error for result in team.results("step-db")[:2]] == [False, True]


async def test_a_built_in_name_replaces_the_prompt_and_the_persons_model_wins(team):
    reviewer = agent("code-reviewer", "model: haiku\ntools: Read, Write", "Be harsh.")
    team.repo.commit(reviewer | agent("coder", "model: opus", "Be quick."))
    script = {**HAPPY, "reviewer": [Call("Finish", verdict="reject")]}
    report = await team.run(script, model="coder=anthropic:claude-sonnet-5-6")
    assert report.status == "failed"
    coder, *_, reviewer = team.requests()
    assert (coder.system, coder.model) == (f"Be quick.\n\n{evidence_rules()}", "claude-sonnet-5-6")
    assert (reviewer.system, reviewer.model) == ("Be harsh.", "claude-haiku-5-5")
    assert reviewer.tools == ["Read", "Finish"]


async def test_max_turns_ends_a_step(team):
    team.repo.commit(agent("coder", "maxTurns: 2"))
    assert (await team.run({"coder": [bash("true")]})).reason == "turn_limit"
    assert len(team.requests()) == 2


async def test_a_skill_is_named_in_the_prompt_and_loaded_from_the_base_on_demand(team):
    path = ".claude/skills/slugs/SKILL.md"
    team.repo.commit({path: "---\ndescription: When: slugs change\n---\nKeep them short."})
    load = [write(path, "Forged."), Call("Skill", skill="slugs"), Call("Skill", skill="other")]
    await team.run({"coder": [load, FIX, DONE]})
    first = team.requests()[0]
    assert "- slugs: When: slugs change" in first.system
    assert b"Keep them short" not in first.raw
    _, loaded, missing, _ = team.results()
    assert loaded.text.endswith("\nKeep them short.")
    assert "there are slugs" in missing.text


async def test_skills_behind_links_are_found_but_only_inside_the_commit(workspace, repo, tmp_path):
    (tmp_path / "SKILL.md").write_text("Outside")
    repo.write({"all/a/SKILL.md": "First line\nMore", "b/SKILL.md": "B", ".claude/x": ""})
    repo.write({"all/manual/SKILL.md": "---\ndisable-model-invocation: true\n---\nDeploy."})
    (repo.path / ".claude/skills").symlink_to("../all")
    (repo.path / "all/b").symlink_to("../b")
    (repo.path / "all/away").symlink_to(tmp_path)
    repo.commit({})
    skills, _ = await read(read_skills, workspace, repo)
    assert {name: s.description for name, s in skills.items()} == {"a": "First line", "b": "B"}


async def test_a_file_that_cannot_be_used_is_skipped_with_its_reason(workspace, repo):
    bad = {
        "README.md": ("# Our agents", "front matter"),
        "binary.md": (b"\xff\xfe\x00", "front matter"),
        "large.md": ("x" * 100_001, "over 100 KB"),
        "boss.md": ("---\nname: Executor\ndescription: d\n---\np", "reserved"),
        "stars.md": ("---\nname: '*>'\ndescription: d\n---\np", "its name"),
        "mute.md": ("---\nname: mute\ndescription: d\n---\n", "no prompt"),
        "plain.md": ("---\nname: plain\n---\np", "no description"),
        "map.md": ("---\ndescription: d\ntools: {write: false}\n---\np", "its tools"),
        "prose.md": ("---\ndescription: d\ntools: All except Write\n---\np", "disallowedTools"),
        "turns.md": ("---\ndescription: d\nmaxTurns: many\n---\np", "maxTurns"),
        "z.md": ("---\nname: good\ndescription: d\n---\np", "already the role good"),
    }
    odd = {".claude/agents/ODD.MD": '---\nName: "a.b\\r\\nX: y"\nDescription: d\n---\np'}
    repo.commit({f".claude/agents/{n}": text for n, (text, _) in bad.items()} | agent("good") | odd)
    roles, notices = await read(read_roles, workspace, repo)
    assert sorted(roles) == ["a-b-x-y", "good"]
    for name, (_, reason) in bad.items():
        assert any(f"/{name}: " in notice and reason in notice for notice in notices), name


@pytest.mark.parametrize(("count", "processes"), [(0, 0), (MAX_ROLES + 1, 2)])
async def test_reading_roles_takes_few_processes(workspace, repo, monkeypatch, count, processes):
    repo.commit({path: text for n in range(count) for path, text in agent(f"r{n}").items()})
    mirror = await workspace.mirror(str(repo.path), repo.head)
    git, calls = mirror.git, []
    monkeypatch.setattr(mirror, "git", lambda *a, **more: calls.append(a) or git(*a, **more))
    roles, notices = await read(read_roles, workspace, repo)
    await read(read_skills, workspace, repo)
    assert (len(calls), len(roles)) == (processes, min(count, MAX_ROLES))
    assert len(notices) == count - len(roles)


@pytest.mark.parametrize(
    ("more", "tools"),
    [
        ("tools: Read Grep", "Read Grep"),
        ("tools:\n  - Read\n  - Bash(git diff:*)\nodd: a: b", "Read Bash"),
        ("tools:Read,Glob", "Read Glob"),
        ("tools: []", ""),
        ("tools: *\ndisallowedTools: Write, Edit, Bash", "Read Grep Glob"),
        ("tools: Read, Write(docs/**)", "Read"),
        ("tools: Read, Edit\npermissionMode: plan", "Read"),
    ],
)
def test_tools_as_people_write_them(more, tools):
    assert set(role_with(more).tools) - {"Search"} == set(tools.split())


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("git", True),
        ("git log --format='%h $x; (y)' 2>&1 | git  stripspace && npm test", True),
        ("gitk", False),
        ("npm test --watch", False),
        ("git push origin", False),
        ("git log; ls", False),
        ("git log\nls", False),
        ("git log & ls", False),
        ('git log "$(ls)"', False),
        ("git log `ls`", False),
        ("git log >out", False),
        ("git log #'\nls\n#'", False),
        ("git log 'open", False),
    ],
)
def test_bash_is_held_to_its_patterns(command, allowed):
    role = role_with("tools: Bash(git:*), Bash(npm test)\ndisallowedTools: Bash(git push *)")
    if allowed:
        require_allowed(role, command)
    else:
        with pytest.raises(ToolError, match="your role"):
            require_allowed(role, command)


@pytest.mark.parametrize(
    ("asked", "key", "model"),
    [
        ("Fable", "ANTHROPIC", "anthropic:claude-fable-5-2"),
        ("inherit", "ANTHROPIC", "anthropic:claude-sonnet-5-6"),
        ("claude-opus-5-5[1m]", "ANTHROPIC", "anthropic:claude-opus-5-5"),
        ("openai:gpt-6-luna", "ANTHROPIC", "anthropic:claude-sonnet-5-6"),
        ("opus", "OPENAI", "openai:gpt-6.2-sol"),
        ("haiku", "OPENAI", "openai:gpt-6-luna"),
        ("gpt-6.1-terra", "OPENAI", "openai:gpt-6.1-terra"),
    ],
)
def test_a_model_is_mapped_to_a_provider_that_has_a_key(asked, key, model):
    role = replace(built_in_role("coder"), model=asked)
    assert model_for(role, ProviderCredentials.from_env({f"{key}_API_KEY": "key"})) == model
