"""What an agent is shown."""

import re

from tests.support import DONE, FIX, HAPPY, QUICK_CHECK, SLUG, Call, Gate, bash


async def test_project_notes_are_loaded_with_their_imports(team, tmp_path):
    (tmp_path / "outside.md").write_text("OUTSIDE")
    (team.repo.path / "link.md").symlink_to(tmp_path / "outside.md")
    chain = {f"docs/{n}.md": f"HOP{n} @{n + 1}.md" for n in range(1, 6)}
    notes = (
        "Use tabs. See @docs/1.md, and @CLAUDE.md.\n`@quoted.md`\n```\n@fenced.md\n```\n"
        f"@../outside.md @{tmp_path}/outside.md @link.md me@quoted.md"
    )
    team.repo.commit(
        {"CLAUDE.md": notes, "AGENTS.md": "Be kind.", "quoted.md": "QUOTED", "fenced.md": "FENCED"}
        | chain
    )
    await team.run(HAPPY)
    for request in team.requests():
        assert request.system.count("Use tabs.") == request.system.count("Be kind.") == 1
        assert re.findall("HOP.|OUTSIDE|QUOTED|FENCED", request.system) == [
            *("HOP1", "HOP2", "HOP3", "HOP4")
        ]


async def test_notes_that_link_to_each_other_are_given_once(team):
    (team.repo.path / "CLAUDE.md").symlink_to("AGENTS.md")
    team.repo.commit({"AGENTS.md": "Be kind."})
    await team.run(HAPPY)
    assert team.requests()[0].system.count("Be kind.") == 1


async def test_a_small_file_that_the_task_names_is_in_view(team):
    await team.run(HAPPY, "Keep digits in slug.py.")
    assert SLUG.strip() in team.requests()[0].text


async def test_the_reviewer_gets_results_and_never_the_coders_transcript(team):
    await team.run({"coder": [bash("echo private musings"), FIX, DONE]})
    (request,) = team.requests(role="reviewer")
    assert '+    return "-".join(re.findall("[a-z0-9]+"' in request.text
    assert "Keeps digits." in request.text
    assert f"{QUICK_CHECK}: passed" in request.text
    assert "musings" not in request.text
    assert request.tools == ["Read", "Bash", "Grep", "Glob", "Search", "Finish"]


async def test_nothing_that_the_reviewer_does_reaches_the_branch(team):
    meddling = [bash("echo x >slug.py"), Call("Write", file_path="a", content="a")]
    report = await team.run({**HAPPY, "reviewer": [meddling, *HAPPY["reviewer"]]})
    assert team.repo.show(report.branch, "slug.py").decode() == SLUG.replace("a-z", "a-z0-9")
    assert team.repo.changed(report.branch) == ["slug.py"]


async def test_long_output_is_cut_in_the_middle_and_kept_whole(team):
    def look(request):
        path = re.search(r"all of it in (\S+)\]", request.last)[1]
        return bash(f"grep -x 250000 {path}")

    await team.run({"coder": [bash("seq 500000"), look, FIX, DONE]})
    cut, found, _ = team.results()
    assert len(cut.text) < 31_000
    assert cut.text.startswith("1\n2\n")
    assert "\n500000\n" in cut.text
    assert found.text == "250000\n"


async def test_a_hint_reaches_the_running_coder_before_it_may_finish(team):
    gate = Gate(DONE)
    task = await team.submit({"coder": [FIX, gate, bash("echo x >also.txt"), DONE]})
    await gate.reached.wait()
    await task.reply("Add also.txt as well.")
    gate.opened.set()
    report = await task.result()
    assert any("Add also.txt as well." in r.last for r in team.requests(role="coder"))
    assert "Add also.txt as well." in team.requests(role="reviewer")[-1].text
    assert team.repo.changed(report.branch) == ["also.txt", "slug.py"]
