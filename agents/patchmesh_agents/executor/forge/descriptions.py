"""What patchmesh says on GitHub. All that a model or a test wrote goes through `as_text`."""

from collections.abc import Iterable, Mapping

from patchmesh_domain.redaction import redact
from patchmesh_domain.task.evidence import describe
from patchmesh_domain.task.forge import COMMAND
from patchmesh_domain.task.pull_requests import PostReview, PostStatusComment
from patchmesh_domain.task.results import Delivered, Finding
from patchmesh_domain.task.state import Task
from patchmesh_forges.github.hosts import same
from patchmesh_forges.github.markup import as_text, marker
from patchmesh_observability.reports.task_report import report

_START, _END = marker("description"), marker("end")
_PART = 12_000  # GitHub takes 65,536 characters in all
# The other reasons' details are about the operator's machine and accounts.
_PUBLIC = (None, "question", "approval", "revision_limit", "rejected", "ci", "merge")
_VERDICTS = {
    "passed": "The checks pass, and the reviewer has no objection.",
    "unverified": "The reviewer has no objection, but no check could vouch for the change.",
    "checks": "The checks fail.",
    "revise": "The reviewer asks for changes.",
    "rejected": "The reviewer rejects the change.",
}


class Describer:
    def __init__(self, task: Task, secrets: Mapping[str, str]) -> None:
        self._task = task
        self._report = report(task, {})
        self._secrets = secrets

    def pull_request(self, repository: str, doubt: str) -> str:
        task, closes = self._task, ""
        if issue := task.request.github.issue:
            closes = f"Closes {f'#{issue.number}' if same(issue.repository, repository) else issue}"
        verdict = f"**Unverified:** {self.text(doubt)}" if doubt else "**Passed.**"
        opinions = {"Verifier": self._report.verification, "Reviewer": self._report.review}
        said = [f"{who}: {opinion.verdict}" for who, opinion in opinions.items() if opinion]
        review, applied = self._report.review, self._report.applied
        said += [
            f"- {'Applied: ' * (f in applied)}{f}" for f in (review.findings if review else ())
        ]
        return _joined(
            _START,
            closes,
            "## Summary",
            self._lines(f"{delivered.summary}\n" for delivered in task.results(Delivered)),
            "## Evidence",
            f"{verdict} Commit {self._report.commit}.",
            self._checks(),
            self._lines(said),
            self._cost(),
            _END,
        )

    def review(self, job: PostReview, findings: Iterable[Finding | str]) -> str:
        listed = self._lines(f"- {finding}" for finding in findings)
        verdict = f"**{_VERDICTS[job.reason or job.status]}**"
        return _joined(verdict, listed, self._checks(), self._cost())

    def stop(self, job: PostStatusComment) -> str:
        state = f"**{job.status}**" + (f" ({job.reason})" if job.reason else "")
        detail = self.text(job.detail) if job.reason in _PUBLIC else ""
        ways = f"`{COMMAND} approve`, or " * (job.reason == "approval") + f"`{COMMAND} TEXT`"
        advice = f"To go on, comment {ways}." * (not self._task.request.review)
        more = f"`patchmesh show {self._task.id}` says more."
        return _joined(f"The task has stopped: {state}.", detail, f"{advice} {more}".strip())

    def text(self, text: str) -> str:
        return as_text(redact(text, self._secrets))

    def _checks(self) -> str:
        return self._lines(f"- {line}" for check in self._report.checks for line in describe(check))

    def _cost(self) -> str:
        usd, tokens = self._report.cost_usd, self._report.tokens.total
        cost = "unknown" if usd is None else f"${usd:.4f}"
        return f"Cost: {cost}, {tokens:,} tokens. Written by patchmesh, task `{self._task.id}`."

    def _lines(self, texts: Iterable[str]) -> str:
        """It is cut between two lines, since half a code span would be markup again."""
        whole = "\n".join(self.text(text) + "\n" * text.endswith("\n") for text in texts).strip()
        return whole if len(whole) <= _PART else whole[:_PART].rpartition("\n")[0] + "\n..."


def with_description(body: str, description: str) -> str:
    """What a person has written around patchmesh's part stays."""
    before, start, rest = body.rpartition(_START)
    if not start or _END not in rest:
        return _joined(body, description)
    return before + description + rest.partition(_END)[2]


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
