"""A model call that is within the budgets and the provider's limits, and journalled first."""

import time
from collections.abc import Callable, Sequence

from patchmesh_agents.roles.model_choice import model_for
from patchmesh_agents.worker.budget import StepBudget
from patchmesh_agents.worker.step_context import Lease
from patchmesh_domain.agent.messages import ModelReply, ToolSpec
from patchmesh_domain.agent.roles import Role
from patchmesh_domain.settings.schema import ModelFacts, ProviderLimits
from patchmesh_domain.spend.amounts import Amount, Spend
from patchmesh_domain.task.journal import Answered
from patchmesh_domain.task.steps import Assignment
from patchmesh_models.access import Access
from patchmesh_models.client import Models
from patchmesh_models.conversation import Conversation
from patchmesh_models.errors import ProviderError
from patchmesh_models.prices import Tariff
from patchmesh_models.retries import Patience, persist

# Longer histories cost more for each token and make models worse, even where they fit.
_USEFUL_WINDOW = 200_000
_FEWEST_OUTPUT_TOKENS = 512


class Caller:
    def __init__(
        self,
        lease: Lease,
        job: Assignment,
        role: Role,
        models: Models,
        access: Access,
        patience: Patience,
    ) -> None:
        self._lease = lease
        self.budget = StepBudget(lease, job.cap)
        self._models = models
        self._access = access
        self._patience = patience
        settings = job.project.settings
        chosen = settings.of(role)
        model = (job.stronger and chosen.stronger_model) or chosen.model or model_for(role, access)
        names = [access.choose(model, role.tier)]
        if chosen.fallback_model:
            names.append(access.choose(chosen.fallback_model, role.tier))
        self._tariffs = {name: Tariff(name, settings.models.get(name)) for name in names}
        self._max_tokens = chosen.max_tokens or role.max_tokens
        self.window = settings.models.get(names[0], ModelFacts()).context_window or min(
            self._tariffs[names[0]].context_window, _USEFUL_WINDOW
        )

    async def ask(
        self,
        conversation: Conversation,
        most_tokens: Callable[[str], int],
        *,
        must_call: Sequence[ToolSpec] = (),
        compaction: bool = False,
    ) -> Answered:
        async def attempt(model: str) -> ModelReply:
            return await self._attempt(model, conversation, most_tokens(model), must_call)

        lease = self._lease
        reply = await persist(list(self._tariffs), attempt, lease.tell, self._patience)
        answered = Answered(reply, self._tariffs[reply.model].charge(reply.tokens), compaction)
        await lease.journal.write(answered, spent=Spend(reply.tokens, answered.charge))
        await lease.bus.ledger.settle(lease.journal)
        return answered

    async def _attempt(
        self, model: str, conversation: Conversation, prompt: int, must_call: Sequence[ToolSpec]
    ) -> ModelReply:
        lease, provider = self._lease, model.partition(":")[0]
        limits = self.budget.operator.providers.get(provider, ProviderLimits())
        waited: float | None = None  # since when

        async def wait() -> None:
            nonlocal waited
            waited = waited or time.time()
            await lease.journal.flush()  # or a crash in a long wait would lose the last turn
            await lease.tell(f"waiting its turn at {provider}")

        async with lease.bus.throttle.turn(provider, limits, wait) as turn:
            if waited:
                await lease.tell("thinking")
            max_tokens = await self._reserve(model, prompt)
            await turn.send()
            lease.meter.calling(waited)
            return await self._call(model, conversation, max_tokens, must_call)

    async def _reserve(self, model: str, prompt: int) -> int:
        """Returns how many output tokens the budgets have room for."""
        tariff = self._tariffs[model]
        wanted = min(self._max_tokens, self.window // 4)
        most = tariff.worst_case(prompt, wanted)
        least = tariff.worst_case(prompt, min(wanted, _FEWEST_OUTPUT_TOKENS))
        granted = await self.budget.reserve(model, most, least)
        return min(wanted, tariff.affordable_output(prompt, granted))

    async def _call(
        self, model: str, conversation: Conversation, max_tokens: int, must_call: Sequence[ToolSpec]
    ) -> ModelReply:
        lease, tariff = self._lease, self._tariffs[model]
        step, journal, ledger = lease.step, lease.journal, lease.bus.ledger
        try:
            return await self._models.call(
                self._access,
                model,
                conversation,
                max_tokens=max_tokens,
                headers={
                    "x-patchmesh-task": step.task,
                    "x-patchmesh-step": step.name,
                    "x-patchmesh-role": step.role,
                },
                must_call=must_call,
            )
        except ProviderError as error:
            lease.meter.call_failed(model, error.kind)
            lost = tariff.charge(error.tokens) if error.tokens else Amount()
            await journal.write(spent=Spend(unconfirmed=lost))
            await ledger.settle(journal)
            raise
