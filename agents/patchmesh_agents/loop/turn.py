"""Carrying out one reply. Every call gets exactly one result."""

from patchmesh_agents.history import WARN_AT_REPEAT, History, render
from patchmesh_agents.loop.agent_workspace import AgentWorkspace
from patchmesh_agents.loop.initial_context import from_the_user
from patchmesh_agents.tools.extras import ServerCall
from patchmesh_agents.tools.tool import Tool, ToolError, ToolOutput
from patchmesh_agents.tools.toolbox import Toolbox
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.agent.messages import ModelReply, ToolCall, ToolResult, UserMessage
from patchmesh_domain.task.journal import ToolsRan
from patchmesh_domain.task.project import FileChange
from patchmesh_domain.task.results import Report
from patchmesh_domain.text import clip, headline
from patchmesh_observability.telemetry.meter import content
from patchmesh_workspace.system.files import FileAccessError

_CUT_OFF = "Your reply was cut off at the output limit, so nothing was run. Use smaller steps."
_UNUSABLE = {
    "cut_off": _CUT_OFF,
    "overflow": _CUT_OFF,
    "invalid": "Your reply did not fit the tools' schemas, so nothing was run.",
    "refused": "The provider withheld your reply as a refusal, so nothing was run.",
}
_PROSE = "Nobody reads plain text. Call a tool to go on, or call Finish if the work is done."
_UNKNOWN = (
    "The step was interrupted around this call, which is never repeated for you: outcome unknown. "
    "Find out whether it took effect before you make it again."
)
_WARNING = (
    "This exact call has now failed {} times. Do something else: if you repeat it, the step ends."
)


class Turn:
    def __init__(
        self,
        context: StepContext,
        reply: ModelReply,
        agent_workspace: AgentWorkspace,
        *,
        inherited: bool,
    ) -> None:
        """An `inherited` reply is an earlier worker's, which may have run any of its calls."""
        self._inherited = inherited
        self._context = context
        self._reply = reply
        self._agent_workspace = agent_workspace
        self._outputs: list[ToolOutput] = []
        self._blobs: list[str] = []
        self._changes: list[FileChange] = []
        self._notes: list[str] = []
        self._finishes: list[int] = []
        self._worked = False
        self.report: Report | None = None  # set while a call to Finish stands

    async def run(self, toolbox: Toolbox, *, keep_changes: bool) -> None:
        reply = self._reply
        if problem := _UNUSABLE.get(reply.stop):
            self._outputs = [ToolOutput(problem, failed=True)] * len(reply.calls)
            self._notes = [] if reply.calls else [problem]
            return
        if not reply.calls:
            self._worked = reply.stop == "paused"
            self._notes.append("Go on." if self._worked else _PROSE)
            return
        for call in reply.calls:
            self._outputs.append(await self._call(toolbox, call))
        if any(output.failed for output in self._outputs):
            self.refuse_finish("another call in this reply failed. Deal with that first.")
        if keep_changes:
            await self._save_changes()

    async def _save_changes(self) -> None:
        try:
            if self.report:
                await (
                    self._agent_workspace.install()
                )  # or the lock file would not match the manifest
        except (ToolError, FileAccessError) as error:
            self.refuse_finish(clip(str(error), self._agent_workspace.room))
        try:
            self._changes = await self._agent_workspace.collect()
        except FileAccessError as error:
            self._notes.append(f"Your changes cannot be saved: {error}. Remove or ignore it.")
            self.refuse_finish("your changes cannot be saved.")
        new_events, obstacle = (
            self._agent_workspace.omissions.new_events(),
            self._agent_workspace.obstacle,
        )
        self._notes.append(new_events.text)
        if obstacle and self._finishes:
            self.refuse_finish(obstacle)
        elif obstacle:
            self._notes.append(f"You cannot finish yet, since {obstacle}")
        elif new_events.needs_attention and self.report:
            self.refuse_finish("see what is left out. If that is right, call Finish again.")

    def refuse_finish(self, why: str) -> None:
        self.report = None
        for index in self._finishes:
            self._outputs[index] = ToolOutput(f"Not finished: {why}", failed=True)

    def record(self, history: History, replies: list[str]) -> ToolsRan:
        pairs = list(zip(self._reply.calls, self._outputs, strict=True))
        notes = list(self._notes)
        repeats = max((history.times_failed(c) + 1 for c, out in pairs if out.failed), default=0)
        if repeats >= WARN_AT_REPEAT and not self._changes:
            notes.append(_WARNING.format(repeats))
        replies_seen = history.replies_seen if self.report else len(replies)
        notes.append(render(map(from_the_user, replies[history.replies_seen : replies_seen])))
        results = tuple(ToolResult(call.id, out.text, out.failed) for call, out in pairs)
        return ToolsRan(
            UserMessage(results, "\n\n".join(filter(None, notes))),
            tuple(self._changes),
            tuple(self._blobs),
            replies_seen,
            no_valid_call=not (self._worked or self.report),
        )

    async def _call(self, toolbox: Toolbox, call: ToolCall) -> ToolOutput:
        try:
            parsed = toolbox.parse(call)
            if not isinstance(parsed, Tool):
                self.report = parsed
                self._finishes.append(len(self._outputs))
                return ToolOutput("Finished.")
            self._worked = True
            if self._inherited and isinstance(parsed, ServerCall):
                return ToolOutput(_UNKNOWN, failed=True)
            await self._context.tell(headline(f"{call.name} {parsed.subject()}", 200))
            output = await self._use(parsed, call)
        except (ToolError, FileAccessError) as error:
            output = ToolOutput(f"Error: {error}", failed=True)
        except OSError as error:
            output = ToolOutput(f"Error: {error.strerror or error}", failed=True)
        # A key can lie in a file that the sandbox was lent, such as a .venv's `activate`.
        output = output._replace(text=self._context.without_keys(output.text))
        if len(output.text) <= self._agent_workspace.room:
            return output
        blob, path = await self._agent_workspace.keep(output.text.encode(errors="replace"))
        self._blobs.append(blob)
        cut = clip(output.text, self._agent_workspace.room)
        return ToolOutput(f"{cut}\n[Bash can read all of it in {path}]", output.failed)

    async def _use(self, tool: Tool, call: ToolCall) -> ToolOutput:
        context = self._context
        with context.meter.tool(call.name, call.id) as span:
            if context.meter.wants_content:
                span["gen_ai.tool.call.arguments"] = content(context.without_keys(call.arguments))
            output = await tool.run(self._agent_workspace)
            if context.meter.wants_content:
                span["gen_ai.tool.call.result"] = content(context.without_keys(output.text))
            if output.failed:
                span["error.type"] = "failed"
        return output
