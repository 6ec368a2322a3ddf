"""What the tools that run commands tell a model."""

from patchmesh_domain.text import as_displayed
from tests.support import Call, bash


async def test_a_model_gets_the_last_drawing_of_a_progress_bar_without_colors(team):
    draw = r"printf '\e[?25l 10%%\r 50%%\r\e[2K\e[1;32m100%%\e[0m\nok\n'"
    nothing = Call("Finish", summary="", no_change_needed=True)
    await team.run({"coder": [bash(draw), nothing]}, flow="solo")
    assert team.results()[0].text == "100%\nok\n"
    assert b"rebuilds the code that the set-up compiled or generated" in team.requests()[0].raw


def test_line_endings_and_the_text_of_links_are_kept():
    assert as_displayed("a\r\nb\r\n") == "a\r\nb\r\n"
    assert as_displayed("1/2\r2/2\r\x1b[K\ndone") == "2/2\r\ndone"
    assert as_displayed("\x1b]8;;https://example.com\x1b\\docs\x1b]8;;\x07\x1b(B") == "docs"
