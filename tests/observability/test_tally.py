"""Handoffs and revisions, as the real flows give rise to them."""

from collections import Counter

import msgspec
import pytest

from patchmesh_domain import events as ev
from patchmesh_domain.settings.resolution import resolve
from patchmesh_domain.settings.schema import OperatorSettings, ProjectSettings
from patchmesh_domain.spend.amounts import Spend
from patchmesh_domain.task.evidence import Baseline, CheckReport, Evidence
from patchmesh_domain.task.plans import Plan, PlanStep
from patchmesh_domain.task.project import Check, Commit, Environment, Project
from patchmesh_domain.task.request import TaskRequest
from patchmesh_domain.task.results import (
    CodeReport,
    Delivered,
    Finished,
    Merged,
    Research,
    Review,
    Specification,
)
from patchmesh_domain.task.state import fold
from patchmesh_domain.task.steps import CheckBase, CheckChange, Deliver, Merge, Prepare
from patchmesh_observability.reports.digests import digest_of
from patchmesh_orchestrator.decide import decide

CHECK = Check("test")
A, B = (PlanStep(name, name, files=(name,)) for name in "ab")
USUAL = {
    "translator": Specification("large", (), ()),
    "researcher": Research(),
    "planner": Plan((A, B)),
    "verifier": Review("pass"),
    "reviewer": Review("pass"),
    "checks": "green",
    "merge": (),
}


class Story:
    """Each role gives its listed answers in turn, and then the usual one."""

    def __init__(self, answers, **flags):
        self.answers, self.flags = answers, ProjectSettings(**flags)
        self.task, self.log, self.due = None, [], {}
        self.send(ev.Submitted(TaskRequest("Do it", "/repo")))

    def send(self, event):
        while event:
            signal = ev.Signal(str(len(self.log)), "t", "me", "", event)
            self.task, entry, new = decide(self.task, signal, len(self.log) + 1.0)
            self.log.append(msgspec.json.encode(entry))
            self.due |= new.steps
            name = next((name for name in self.due if self.task.steps[name].open), None)
            due = self.due.get(name)
            event = due and ev.StepEnded(name, due.attempt, self.result(due), Spend())

    def next(self, who):
        return self.answers[who].pop(0) if self.answers.get(who) else USUAL.get(who)

    def result(self, due):
        commit = Commit(f"{len(self.log):06}0000", "")
        match job := due.job:
            case Prepare():
                chosen = resolve(self.flags, ProjectSettings(), OperatorSettings())
                return Project("/repo", "base", chosen, (CHECK,), Environment(), "", ("a", "b"))
            case CheckBase():
                return Baseline((), "")
            case CheckChange():
                colour = self.next("checks")
                now, before = int(colour != "green"), int(colour == "still red")
                found = CheckReport(CHECK, now, before, 0, "", unexplained=bool(now))
                return Evidence(job.commit.sha, (found,))
            case Merge():
                return Merged(commit, self.next("merge"))
            case Deliver():
                return Delivered(job.branch, job.commit.sha, ())
        report = self.next(due.role) or CodeReport("Done.")
        commit = commit if isinstance(report, CodeReport) else None
        return Finished(report, commit, len(job.replies), job.start)

    def counts(self):
        task = None
        for data in self.log:
            task = fold(task, msgspec.json.decode(data, type=ev.LogEntry), 0)
        assert digest_of(task) == digest_of(self.task)
        return counts(task)


def counts(task):
    marks = {True: ">", False: "<"}
    handoffs = [f"{h.from_role}{marks[h.accepted]}{h.to_role}" for h in task.tally.handoffs]
    return Counter(handoffs), [f"{each.role}:{each.cause}" for each in task.tally.revisions]


PLANNED = "translator>researcher researcher>planner "
JUDGED = "{0}>checks {0}>verifier {0}>reviewer "


@pytest.mark.parametrize(
    ("flags", "answers", "handoffs", "revisions"),
    [
        ({"flow": "solo"}, {}, "coder>checks", []),
        (
            {"flow": "quick"},
            {"checks": ["still red"], "reviewer": [Review("revise")]},
            "coder<checks coder>checks coder<reviewer coder>checks coder>reviewer",
            ["coder:checks", "coder:reviewer"],
        ),
        (
            {"flow": "solo"},
            {"checks": ["still red"] * 3},
            "coder<checks " * 3,
            ["coder:checks"] * 2,
        ),
        ({"flow": "quick"}, {"reviewer": [Review("reject")]}, "coder>checks coder<reviewer", []),
        ({"flow": "solo", "attempts": 2}, {"checks": ["red"]}, "coder<checks coder>checks", []),
        (
            {"flow": "quick", "attempts": 2},
            {"checks": ["red", "red"]},
            "coder<checks coder>reviewer " * 2 + "coder>checks coder>reviewer",
            ["coder:checks"],
        ),
        ({"flow": "standard"}, {}, PLANNED + ("planner>coder " + JUDGED.format("coder")) * 2, []),
        (
            {"flow": "standard"},
            {"checks": ["red"]},
            PLANNED + "planner>coder coder<checks " * 2 + JUDGED.format("debugger"),
            ["debugger:checks"],
        ),
        (
            {"flow": "standard"},
            {"merge": [("a",)]},
            PLANNED + "planner>coder " * 2 + JUDGED.format("debugger"),
            ["debugger:merge"],
        ),
        (
            {"flow": "standard"},
            {"coder": [CodeReport("", plan_problem="No.")]},
            PLANNED + "planner<coder " + "planner>coder " * 2 + JUDGED.format("coder") * 3,
            ["planner:coder"],
        ),
    ],
)
def test_what_counts(flags, answers, handoffs, revisions):
    assert Story(answers, **flags).counts() == (Counter(handoffs.split()), revisions)


def test_a_losing_attempt_does_not_make_the_next_step_a_revision():
    plan = Plan((A, PlanStep("b", "b", needs=("a",))))
    for colours in (["red"], ["green", "red"]):
        story = Story({"planner": [plan], "checks": colours}, flow="standard", attempts=2)
        assert (story.task.outcome.status, story.counts()[1]) == ("passed", [])


def test_a_reply_in_place_of_an_approval_sends_work_back_and_a_follow_up_does_not():
    story = Story({}, flow="solo", approve="all")
    story.send(ev.Replied("Not like that."))
    story.send(ev.Approved(story.task.outcome.pause))
    shipped = digest_of(story.task).seconds_to_ship
    assert shipped == len(story.log) - 1
    story.send(ev.Replied("Now this too."))
    expected = "coder<person coder>person" + " coder>checks" * 3
    assert story.counts() == (Counter(expected.split()), ["coder:person"])
    assert digest_of(story.task).seconds_to_ship == shipped
