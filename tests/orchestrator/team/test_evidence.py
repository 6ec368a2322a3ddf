"""What a team does about code that no test runs."""

import pytest

from tests.orchestrator.team.notes import edit, finish
from tests.orchestrator.team.test_moves import start
from tests.support import write

CHECK = "test ! -e api/test_api.py || python3 -BS api/test_api.py\n"
HALF_TESTED = [
    write("api/says.py", "def ok():\n    return 'ok'\n\n\ndef beep():\n    print('\\a')\n"),
    write("api/test_api.py", "import says\n\nassert says.ok() == 'ok'\n"),
    finish(),
]
REASON = "It needs a loudspeaker."


@pytest.fixture
async def api_is_left(specified):
    specified.commit({"check.sh": CHECK})
    await specified.record(done=["store", "page"])
    return specified


async def test_an_untested_function_goes_back_and_a_declaration_holds_to_the_end(team, api_is_left):
    script = {
        "2-engineer-api": [HALF_TESTED],
        # Failing checks use up both revisions, so the request for evidence cannot have taken one.
        "2-engineer-api:2": [[edit("api/says.py", "'ok'", "'no'"), finish()]],
        "2-engineer-api:3": [[edit("api/says.py", "'no'", "'nope'"), finish()]],
        "2-engineer-api:4": [[edit("api/says.py", "'nope'", "'ok'"), finish(untestable=REASON)]],
    }
    report = await (await start(team, api_is_left, script)).result()
    assert report.status == "passed", report.detail
    assert [request.step for request in team.requests(role="engineer")] == list(script)
    assert "api/says.py:5: no passing test enters beep" in team.requests("2-engineer-api:2")[0].text
    declared = team.requests(role="qa")[0].text.partition("Declared in place of evidence")[2]
    assert "beep in api/says.py" in declared
    assert REASON in declared
    assert report.waivers.not_run == ("beep in api/says.py",)
    assert report.waivers.untestable == (REASON,)


async def test_a_function_that_stays_untested_and_unexplained_ends_unverified(team, api_is_left):
    script = {"2-engineer-api": [HALF_TESTED], "engineer": [finish(no_change_needed=True)]}
    report = await (await start(team, api_is_left, script)).result()
    assert report.status == "unverified"
    assert report.detail == "no passing test ran beep in api/says.py"
    assert len(team.requests(role="engineer")) == 2
