"""The agents of one Env; `AgentMembers` documents the members."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from hostcore import CloseError, EnvClosedError

from . import EVENTS
from .agent import Conversation
from .pool import Pool

if TYPE_CHECKING:
    from hostcore import Env


class Registry:
    def __init__(self, env: Env) -> None:
        self.env = env
        self.pool = Pool(env)
        self._agents: dict[Conversation, None] = {}
        # Services close last made first, and closing an agent needs the forge.
        self.forge = getattr(env, "forge", None)

    async def agent_create(self, model: str | None = None, **options: Any) -> Conversation:
        if self.env.closed:
            raise EnvClosedError("This Env is closed, and creates no agents. Open a new one.")
        agent = Conversation(self, model, **options)
        self._agents[agent] = None
        EVENTS.added(self.env, "agent", agent)
        return agent

    def agents(self) -> list[Conversation]:
        return list(self._agents)

    def remove(self, agent: Conversation) -> None:
        del self._agents[agent]
        EVENTS.removed(self.env, "agent", agent)

    async def close(self) -> None:
        closing = [agent.close() for agent in self._agents]
        outcomes = await asyncio.gather(*closing, return_exceptions=True)
        await self.pool.close()
        if failures := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
            raise CloseError(f"Closing agents failed: {'; '.join(map(str, failures))}", failures)
