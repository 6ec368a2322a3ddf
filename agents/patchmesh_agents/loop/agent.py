"""The one loop that runs every agent: ask the model, run its tools, record both."""

from functools import partial

from msgspec.structs import replace

from patchmesh_agents.extensions.frontmatter import read_body
from patchmesh_agents.history import BYTES_PER_TOKEN, History
from patchmesh_agents.knowledge.task_documents import TaskDocuments
from patchmesh_agents.loop import compaction
from patchmesh_agents.loop.agent_workspace import AgentWorkspace
from patchmesh_agents.loop.finish import accept_finish
from patchmesh_agents.loop.initial_context import opening
from patchmesh_agents.loop.lessons import with_lessons
from patchmesh_agents.loop.retrieval import Retrieval
from patchmesh_agents.loop.turn import Turn
from patchmesh_agents.mcp.step_servers import McpServers
from patchmesh_agents.model_caller import ModelCaller
from patchmesh_agents.tools.extras import list_skills
from patchmesh_agents.tools.toolbox import FINISH, Toolbox, offer
from patchmesh_agents.worker.budget import OverBudget
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.agent.messages import ModelReply, ToolSpec
from patchmesh_domain.agent.roles import SKILL, Role
from patchmesh_domain.errors import UsageError
from patchmesh_domain.events import Replied
from patchmesh_domain.task.journal import ConversationStarted, JournalEntry
from patchmesh_domain.task.results import CodeReport, Failed, Finished, Result, Stopped
from patchmesh_domain.task.steps import Assignment, Section
from patchmesh_models.access import ProviderCredentials
from patchmesh_models.client import Models
from patchmesh_models.errors import ProviderError
from patchmesh_models.retries import RetryPolicy
from patchmesh_workspace.git.mirror import Mirror

_MAX_ROOM = 30_000
_MAX_OVERFLOWS = 4


class Agent:
    """A built-in role, ready to take its steps and those of repository roles that are like it."""

    def __init__(
        self,
        role: Role,
        models: Models,
        retry_policy: RetryPolicy | None = None,
    ) -> None:
        self._role = role
        self._models = models
        self._retry_policy = retry_policy or RetryPolicy()

    async def perform(self, context: StepContext) -> Result:
        job = context.step.job
        assert isinstance(job, Assignment)
        # A plan's step is published with the work merged so far, which can grow before a takeover.
        for entry in context.journal_entries:
            if isinstance(entry, ConversationStarted):
                job = replace(job, start=entry.start)
                break
        role = job.project.roles.get(context.step.role, self._role)
        if job.conflicts and not role.edits:
            return Failed("error", f"{role.file} needs Write or Edit to mend a merge conflict.")
        access = ProviderCredentials.from_env(context.secrets)
        await self._models.warm(access)
        make_caller = partial(ModelCaller, context, job, role, self._models, access)
        if job.reading:
            from patchmesh_agents.knowledge.gathering import Gathering

            # Excerpts can stand in for the model, as a fallback model would.
            brief = replace(self._retry_policy, last_tries=self._retry_policy.tries)
            return await Gathering(context, job, partial(make_caller, brief)).run(job.reading)
        try:
            caller = make_caller(self._retry_policy)
        except UsageError as error:
            return Stopped("provider", str(error))
        mirror = await context.mirror(job.project, job.start)
        try:
            async with McpServers(context, job.project, role) as servers:
                return await _Loop(context, job, role, servers, caller, mirror).run()
        except OverBudget as error:
            return Stopped("budget", str(error), error.limit)
        except ProviderError as error:
            return Stopped("provider", str(error))


class _Loop:
    def __init__(
        self,
        context: StepContext,
        job: Assignment,
        role: Role,
        servers: McpServers,
        caller: ModelCaller,
        mirror: Mirror,
    ) -> None:
        self._context = context
        self._job = job
        self._role = role
        self._servers = servers
        self._caller = caller
        self._mirror = mirror
        self._history = History(context.journal_entries)
        self._start = job.start.sha if job.start else job.project.base
        self._retrieval = Retrieval(context, job, caller.budget)
        shelf = TaskDocuments(context.bus.blobs, job.documents)
        self._agent_workspace = AgentWorkspace(
            context, job.project, mirror, self._start, self._retrieval, shelf
        )

    async def run(self) -> Result:
        history, role = self._history, self._role
        max_turns = self._job.project.settings.of(role).max_turns or role.max_turns
        if history.first is None:
            job = await with_lessons(self._context, role, self._job)
            self._add(await self._open(job))
        toolbox = Toolbox(role, history.conversation.tools, self._servers.call)
        async with self._agent_workspace as agent_workspace:
            while True:
                if not history.unanswered and (failed := history.dead_end(max_turns)):
                    return failed
                await self._context.between_turns()
                inherited = history.unanswered is not None
                reply = history.unanswered or await self._ask()
                await agent_workspace.ready()
                agent_workspace.room = self._room
                turn = Turn(self._context, reply, agent_workspace, inherited=inherited)
                await turn.run(toolbox, keep_changes=role.edits)
                finished = await self._finish(turn)
                self._add(turn.record(history, self._replies))
                if finished:
                    return finished

    async def _open(self, job: Assignment) -> ConversationStarted:
        role, project = self._role, job.project
        prompt = (
            await read_body(self._mirror, project.trusted, role.file) if role.file else role.prompt
        )
        if project.skills and role.may_use(SKILL):
            prompt += list_skills(project.skills)
        of_servers, problems = await self._servers.discover()
        for problem in problems:
            await self._context.tell(problem)
            job = replace(job, artifacts=(*job.artifacts, Section("Missing tools", problem)))
        tools = offer(role, bool(project.skills), of_servers, bool(job.documents))
        role = replace(role, prompt=prompt)
        seen = self._context.workspace.seen_in(project.scope, self._mirror)
        return await opening(role, tools, job, seen, self._retrieval, self._room)

    @property
    def _room(self) -> int:
        return min(_MAX_ROOM, self._caller.window * BYTES_PER_TOKEN // 8)

    @property
    def _replies(self) -> list[str]:
        """What is said during a review is for the coder, and starts a follow-up."""
        new_events = self._context.new_events if self._role.writes else ()
        return [
            *self._job.replies,
            *(event.text for event in new_events if isinstance(event, Replied)),
        ]

    def _add(self, entry: JournalEntry) -> None:
        self._context.journal.add(entry)
        self._history.apply(entry)

    async def _ask(self) -> ModelReply:
        history, caller = self._history, self._caller
        overflows, must_call = 0, self._must_call()
        while True:
            try:
                if (
                    overflows
                    or history.summary is not None
                    or compaction.is_due(history, caller.window)
                ):
                    await self._context.tell("compacting its history")
                    await self._agent_workspace.ready()
                    changed = list(self._agent_workspace.checkout.changes.so_far)
                    self._add(await compaction.compact(history, caller, self._replies, changed))
                await self._context.tell("thinking")
                answered = await caller.ask(
                    history.conversation, history.most_tokens, must_call=must_call
                )
            except ProviderError as error:
                if must_call and error.kind == "permanent":
                    must_call = ()  # not every server can force a call
                    continue
                overflows += 1
                nothing_to_drop = len(history.conversation.messages) == 1 and overflows == 1
                if error.kind != "overflow" or nothing_to_drop or overflows > _MAX_OVERFLOWS:
                    raise
                # The window is smaller than anyone said.
                caller.window = min(caller.window, history.likely_tokens()) * 3 // 4
                continue
            history.apply(answered)
            if answered.reply.stop == "overflow":
                caller.window = min(caller.window, answered.reply.tokens.total)
            return answered.reply

    def _must_call(self) -> tuple[ToolSpec, ...]:
        tools = self._history.conversation.tools
        if self._history.repeated and not self._role.writes:
            # Its files do not change, so an agent that asks the same again has seen enough.
            return tuple(tool for tool in tools if tool.name == FINISH)
        return tools if self._role.must_call or self._history.invalid_replies else ()

    async def _finish(self, turn: Turn) -> Finished | None:
        if (report := turn.report) is None:
            return None
        if isinstance(report, CodeReport) and not self._role.edits:
            report = replace(report, no_change_needed=True)
        outcome: Finished | str = "the person has added something. Take it into account first."
        if len(self._replies) <= self._history.replies_seen:
            outcome = await accept_finish(
                self._context, self._job, report, self._history, self._agent_workspace
            )
        if isinstance(outcome, Finished):
            return outcome
        turn.refuse_finish(outcome)
        return None
