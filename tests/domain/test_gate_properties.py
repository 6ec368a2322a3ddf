"""Whatever is declared, an open gate accounts for every piece of missing evidence."""

from hypothesis import given, settings
from hypothesis import strategies as st

from patchmesh_domain.task.evidence import CheckReport, Evidence, NotRun, Proof, Waivers
from patchmesh_domain.task.gate import EarlierRound, judge, judge_again
from patchmesh_domain.task.project import Check
from patchmesh_domain.task.results import CodeReport


def some(*items):
    return st.lists(st.sampled_from(items), unique=True, max_size=2).map(tuple)


@st.composite
def evidence(draw):
    missing = draw(some("test_a", "test_b"))
    report = CheckReport(
        Check("pytest"),
        *(0, 0, 1, "", 3),
        broken=draw(st.sampled_from([(), (), (), ("test_c",)])),
        missing=missing,
        inherited=tuple(test for test in missing if draw(st.booleans())),
    )
    not_run = tuple(NotRun("a.py", name, 1, draw(st.booleans())) for name in draw(some("f", "g")))
    proof = Proof(draw(st.booleans()), not_run=not_run, shown_by=draw(some("test_d")))
    return Evidence("commit", (report,), proof)


DECLARED = st.builds(
    CodeReport,
    st.just(""),
    changed_tests=some("test_a", "test_b"),
    failures_unrelated=st.booleans(),
    behavior_unchanged=st.booleans(),
    untestable=st.sampled_from(["", " ", "It needs Windows.", ("One.", "Two.")]),
)
WAIVERS = st.builds(Waivers, some("test_a", "test_b"), some("f in a.py", "g in a.py"))
EARLIER = st.builds(EarlierRound, WAIVERS, st.booleans())


@settings(max_examples=400)
@given(evidence(), DECLARED, EARLIER, st.booleans())
def test_an_open_gate_has_evidence_or_a_rightful_waiver(evidence, declared, earlier, reviewed):
    decision = judge(evidence, "", declared, earlier, reviewed=reviewed)
    (report,), proof = evidence.reports, evidence.proof
    assert bool(decision.why) == (decision.gate != "open")
    if decision.gate != "open":
        return
    assert not report.broken
    for test in report.missing:
        if test in report.inherited:
            assert test in earlier.waivers.changed_tests
        else:
            assert reviewed
            assert test in declared.changed_tests
    has_reason = bool("".join(declared.untestable).strip())
    for code in proof.not_run:
        assert str(code) in earlier.waivers.not_run if code.inherited else reviewed and has_reason
    if not proof.shown_by:
        assert not earlier.not_shown
        assert declared.behavior_unchanged or has_reason
        assert reviewed or (declared.behavior_unchanged and not proof.edits_source)
    # The same evidence, judged again with only what was accepted, still opens the gate.
    assert judge_again(evidence, "", decision.waivers, declared).gate == "open"
