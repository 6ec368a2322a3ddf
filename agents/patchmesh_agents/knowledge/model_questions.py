"""One question to the researcher's model, which is never paid for twice."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypeVar

from msgspec import Struct

from patchmesh_agents.history import BYTES_PER_TOKEN, History
from patchmesh_agents.knowledge.cache import Cache
from patchmesh_agents.model_caller import ModelCaller
from patchmesh_agents.tools.tool import ToolError, spec
from patchmesh_agents.tools.toolbox import FINISH, arguments
from patchmesh_agents.worker.budget import OverBudget
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.agent.messages import ModelReply
from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.journal import ConversationStarted, ModelReplied
from patchmesh_domain.task.steps import Section
from patchmesh_models.errors import ProviderError

S = TypeVar("S", bound=Struct)
T = TypeVar("T")

_MAX_ROOM = 60_000
_CLOSING = Section("Now", "Answer by calling Finish, not with text.")


class NoAnswer(Exception):
    pass


class ModelQuestions:
    def __init__(
        self, context: StepContext, cache: Cache, make_caller: Callable[[], ModelCaller]
    ) -> None:
        self._context = context
        self._cache = cache
        self._make_caller = make_caller
        self._down = ""  # after one failure, the other questions do not wait for theirs
        self._paid: dict[object, ModelReply] = {}
        asked = None
        for entry in context.journal_entries:
            if isinstance(entry, ConversationStarted):
                asked = entry.system, entry.sections
            elif isinstance(entry, ModelReplied):
                self._paid[asked] = entry.reply

    @cached_property
    def _caller(self) -> ModelCaller:
        try:
            return self._make_caller()
        except UsageError as error:
            raise NoAnswer(str(error)) from None

    @property
    def room(self) -> int:
        """How many characters of a document a question can have."""
        return min(_MAX_ROOM, self._caller.window * BYTES_PER_TOKEN // 3)

    async def ask(
        self, prompt: str, sections: Iterable[Section], kind: type[S], check: Callable[[S], T]
    ) -> T:
        """`check` raises NoAnswer for an answer that is of no use, and so is not cached."""
        tools = (spec(FINISH, "Hand over your answer.", kind),)
        opened = ConversationStarted(prompt, tools, (*sections, _CLOSING), 0, None)
        key = opened.system, opened.sections
        if (known := await self._cache.get(key, kind)) is not None:
            return check(known)
        reply = self._paid.get(key) or await self._call(opened)
        if reply.stop != "done" or not reply.calls:
            raise NoAnswer("the model gave no whole answer")
        try:
            answer = arguments(reply.calls[0], kind)
        except ToolError:
            raise NoAnswer("the model's answer is not in the form that was asked for") from None
        checked = check(answer)
        await self._cache.put(key, answer)
        return checked

    async def _call(self, opened: ConversationStarted) -> ModelReply:
        history, must_call = History([opened]), opened.tools
        self._context.journal.add(opened)
        while not self._down:
            try:
                ask = self._caller.ask
                answered = await ask(history.conversation, history.most_tokens, must_call=must_call)
                return answered.reply
            except OverBudget:
                raise NoAnswer("the budget has no room for the call") from None
            except ProviderError as error:
                if error.kind == "overflow":
                    raise NoAnswer(str(error)) from None
                if not (must_call and error.kind == "permanent"):
                    self._down = str(error)
                must_call = ()  # not every server can force a call
        raise NoAnswer(self._down)
