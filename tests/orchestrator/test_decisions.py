"""Any order of results, repeats and interruptions, against the pure decision function."""

import re
from itertools import combinations
from pathlib import Path

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from patchmesh_domain import events as ev
from patchmesh_domain.settings.resolution import resolve
from patchmesh_domain.settings.schema import OperatorSettings, ProjectSettings
from patchmesh_domain.spend.amounts import Amount, Spend
from patchmesh_domain.task.evidence import Baseline, CheckReport, Evidence
from patchmesh_domain.task.plans import Plan, PlanStep, overlap
from patchmesh_domain.task.project import Check, Commit, Environment, Project
from patchmesh_domain.task.request import TaskRequest
from patchmesh_domain.task.results import (
    CodeReport,
    Delivered,
    Failed,
    Finished,
    Merged,
    Research,
    Review,
    Specification,
    Stopped,
)
from patchmesh_domain.task.state import BRANCH_MOVE, fold
from patchmesh_domain.task.steps import CheckBase, CheckChange, Deliver, Merge, Prepare
from patchmesh_observability.reports.task_report import report
from patchmesh_orchestrator.decide import decide, open_steps

CHECK = Check("test")
MISHAPS = [Stopped("budget", ""), Stopped("environment", ""), Failed("loop", "")]
PATHS = ["a", "a/b", "a/c", "d", "e/f", "E"]


class World:
    """Workers and a person who do anything that they may, in any order.

    A commit stands for the set of steps whose work is in it.
    """

    def __init__(self, chance, flags):
        self.chance, self.flags = chance, flags
        self.task, self.log, self.sent = None, [], []
        self.green, self.approved, self.counted = set(), set(), set()
        self.contents = {None: frozenset()}
        self.send(ev.Submitted(TaskRequest("Do it", "/repo")))

    def send(self, event):
        self.sent.append(ev.Signal(str(len(self.sent)), "t", "me", "", event))
        self.deliver(self.sent[-1])

    def deliver(self, signal):
        if decision := decide(self.task, signal, float(len(self.log))):
            self.task = decision.task
            self.task.seq = len(self.log)
            self.log.append(msgspec.json.encode(decision.entry))
            for event in decision.entry.events:
                if isinstance(event, ev.StepEnded):
                    assert (event.step, event.attempt) not in self.counted
                    self.counted.add((event.step, event.attempt))

    def order(self):
        done = [step.name for step in self.task.visible_steps() if step.status == "done"]
        orders = [ev.Replied("more"), ev.Resumed(), ev.Cancelled()]
        orders += [ev.Approved(self.task.outcome.pause or "")] * 3
        orders += (
            [ev.Rewound(self.chance.choice(done))] if done and self.chance.random() < 0.3 else []
        )
        self.send(self.chance.choice(orders))

    def work(self):
        name, due = self.chance.choice(sorted(open_steps(self.task).steps.items()))
        mishap = self.chance.random() < 0.05
        result = self.chance.choice(MISHAPS) if mishap else self.result(name, due.role, due.job)
        self.send(ev.StepEnded(name, due.attempt, result, Spend(billed=Amount(1))))

    def commit(self, contents):
        commit = Commit(f"{len(self.log):06}0000", "")
        self.contents[commit] = frozenset(contents)
        return commit

    def result(self, name, role, job):
        chance, contents = self.chance, self.contents
        match job:
            case Prepare():
                chosen = resolve(self.flags, ProjectSettings(), OperatorSettings())
                return Project("/repo", "base", chosen, (CHECK,), Environment(), "", ("a", "b"))
            case CheckBase():
                return Baseline((), "")
            case CheckChange():
                red = chance.random() < 0.3
                self.green |= set() if red else {job.commit.sha}
                found = CheckReport(CHECK, int(red), 0, 0, "", unexplained=red)
                return Evidence(job.commit.sha, (found,))
            case Merge():
                added = contents[job.change] - contents[job.start]
                assert not added & contents[job.head]
                merged = self.commit(contents[job.head] | added)
                return Merged(merged, ("a",) if chance.random() < 0.2 else ())
            case Deliver():
                assert job.commit.sha in self.green
                assert job.commit.sha in self.approved or self.flags.flow == "solo"
                if BRANCH_MOVE not in name:  # which delivers an earlier round's commit again
                    self.check_nothing_is_lost(job.commit)
                return Delivered(job.branch, job.commit.sha, ())
        report, commit = self.report(role, job), None
        if isinstance(report, CodeReport):
            commit = self.commit(contents[job.start] | {name})
            commit = job.start if chance.random() < 0.1 else commit
        return Finished(report, commit, len(job.replies), job.start)

    def report(self, role, job):
        chance = self.chance
        if role == "translator":
            question = "Which?" * (chance.random() < 0.1)
            return Specification(chance.choice(["small", "large", "large"]), (), (), (), question)
        if role == "researcher":
            return Research()
        if role == "planner":
            ids = [f"p{len(self.log)}s{n}" for n in range(chance.randint(1, 6))]
            steps = [
                PlanStep(
                    name,
                    "Do",
                    files=tuple(chance.sample(PATHS, chance.choice([0, 1, 1, 1, 2]))),
                    needs=tuple(need for need in ids[:at] if chance.random() < 0.25),
                )
                for at, name in enumerate(ids)
            ]
            return Plan(tuple(chance.sample(steps, len(steps))))
        if role in ("reviewer", "verifier"):
            verdict = chance.choice(["pass"] * 6 + ["revise", "reject"])
            self.approved |= {job.start.sha} if (role, verdict) == ("reviewer", "pass") else set()
            return Review(verdict)
        return CodeReport("Done", plan_problem="Wrong" * (chance.random() < 0.05))

    def check_nothing_is_lost(self, commit):
        """Each revision is in the commit, and so is each step of a plan, by one attempt."""
        for state in self.task.visible_steps(self.task.round):
            revision = re.fullmatch(r"(r\d+-)?(coder|debugger)-([2-9]|\d\d)(~\d+)?", state.name)
            if revision and state.status == "done" and state.result.commit != state.result.start:
                assert state.name in self.contents[commit]
        for name, attempts in self.plan_steps().items():
            results = [state.result for state in attempts if state.status == "done"]
            kept = [state for state in attempts if state.name in self.contents[commit]]
            assert len(kept) == any(done.commit != done.start for done in results), name

    def plan_steps(self):
        found = {}
        for state in self.task.visible_steps(self.task.round):
            if named := re.search(r"^(?:r\d+-)?step-(\w+)", state.name):
                found.setdefault(named[1], []).append(state)
        return found

    def check_order_of_work(self):
        steps, locks = open_steps(self.task)
        assert not any(overlap(a, b) for a, b in combinations(locks.values(), 2))
        planned = {s.id: s for s in (self.task.report(Plan) or Plan(())).steps}
        started = self.plan_steps()
        for name, due in steps.items():
            if named := re.search(r"^(?:r\d+-)?step-(\w+)", name):
                step = planned[named[1]]
                assert locks[due.lock] == step.paths
                for need in step.needs:
                    assert not any(state.open for state in started[need])


FLAGS = st.builds(
    ProjectSettings,
    flow=st.sampled_from(["solo", "quick", "standard", "standard", "auto"]),
    approve=st.sampled_from(["none", "none", "all"]),
    attempts=st.sampled_from([1, 1, 2]),
)


@settings(max_examples=100)
@given(st.randoms(use_true_random=True), FLAGS)
def test_whatever_happens_locks_never_overlap_results_count_once_and_the_task_stops(chance, flags):
    world = World(chance, flags)
    for _ in range(70):
        task, due = world.task, open_steps(world.task)
        active = task.outcome.status in ev.ACTIVE
        assert active == bool(due.steps)
        assert active or not due.locks
        assert set(due.steps) == {name for name, step in task.steps.items() if step.open}
        assert task.outcome.reason != "internal", task.outcome.detail
        assert task.outcome.status not in ev.COMPLETE or task.outcome.replies_seen == len(
            task.replies
        )
        world.check_order_of_work()
        roll = chance.random()
        if roll < 0.15:
            old = chance.choice(world.sent)
            world.deliver(old)
            if isinstance(old.event, ev.StepEnded):
                world.send(old.event)  # reported again by a successor, under a new id
        elif roll < 0.2 or not active:
            world.order()
        else:
            world.work()

    for _ in range(1000):
        if world.task.outcome.status in ev.ACTIVE:
            world.work()
    assert world.task.outcome.status not in ev.ACTIVE
    assert refolded(world.log) == world.task


def refolded(lines):
    task = None
    for seq, line in enumerate(lines):
        task = fold(task, msgspec.json.decode(line, type=ev.LogEntry), seq)
    return task


def test_a_log_of_format_1_still_opens():
    lines = Path(__file__).with_name("format-1.jsonl").read_bytes().splitlines()
    found = report(refolded(lines), {})
    assert (found.status, found.tokens.total > 0) == ("passed", True)
    assert found.branch.startswith("patchmesh/slugify-drops-digits")
