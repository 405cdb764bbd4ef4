"""`hostcore policy test`: a use taken as far as the rules, and no further."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hostcore import (
    Endpoints,
    HostcoreError,
    McpMembers,
    NotFoundError,
    PolicyError,
    Principal,
    PromptMembers,
    SkillMembers,
    ToolContext,
    Uses,
    threads,
)
from hostcore.masking import masked
from hostcore_hookspecs.api.mcp import McpRecords
from hostcore_hookspecs.api.policy import SHOW_DENIED, PolicyRules, Target
from hostcore_hookspecs.api.tools import ToolPreview
from hostcore_hookspecs.policy import PolicyOrigin
from hostcore_hookspecs.uses import UseKind

from .cli_show import origin_in, place_of

if TYPE_CHECKING:
    from hostcore import Env


class Outcome(NamedTuple):
    """What would happen. `invalid` is a use that fails before any rule sees it."""

    effect: Literal["allow", "deny", "ask", "invalid"]
    message: str
    rule: str | None = None
    origin: PolicyOrigin | None = None
    notes: Sequence[str] = ()

    def row(self) -> dict[str, Any]:
        said = {"message": self.message, "notes": list(self.notes)}
        return {"effect": self.effect, "rule": self.rule, **place_of(self.origin), **said}


class DryRun:
    """One principal's use, by the steps of the real path that run and record nothing."""

    def __init__(self, env: Env, principal: Principal) -> None:
        self._env = env
        self._principal = principal
        self._context = ToolContext(principal=principal)

    async def outcome(
        self, kind: UseKind, name: str, args: Mapping[str, Any], server: str | None
    ) -> Outcome:
        try:
            target, args = await self._found(kind, name, args, server)
        except PolicyError as error:
            return Outcome("deny", str(error), error.rule, origin_in(self._env, str(error)))
        except NotFoundError as error:
            # An administrator's machine need not have all that the users' machines have.
            outcome = self._by_rules(Target(kind, name), args)
            if outcome.effect == "allow":
                return Outcome("invalid", str(error))
            return outcome._replace(notes=[f"{error} The rules saw only its name and arguments."])
        except HostcoreError as error:
            return Outcome("invalid", str(error))
        outcome = self._by_rules(target, args)
        checkers = [
            p.name
            for p in self._env.plugins()
            if "hostcore_tool_check" in p.contributions.get("hook", ())
        ]
        if kind == "tool" and checkers and outcome.effect != "deny":
            note = (
                f"The checks in the code of {', '.join(checkers)} were not run, and may refuse it."
            )
            return outcome._replace(notes=[note])
        return outcome

    def _by_rules(self, target: Target, args: Mapping[str, Any]) -> Outcome:
        verdicts = self._env.service(PolicyRules).verdicts(target, args, self._principal)
        if not verdicts:
            return Outcome("allow", masked(f"No rule stops the {target.kind} {target.name!r}."))
        first = verdicts[0]
        message = " ".join(str(each.error(target, "they would be asked")) for each in verdicts)
        if first.effect == "ask" and target.kind in ("skill", "prompt") and not target.server:
            message = str(first.error(target, "this kind of request cannot wait for one"))
            return Outcome("deny", message, first.rule, first.origin)
        return Outcome(first.effect, message, first.rule, first.origin)

    async def _found(
        self, kind: UseKind, name: str, args: Mapping[str, Any], server: str | None
    ) -> tuple[Target, Mapping[str, Any]]:
        """The use as rules see it. Raises what the lists, the lookup or validation would."""
        env = self._env
        if server and kind != "resource":
            raise HostcoreError("--server is for a resource. Any other name says whose it is.")
        if kind == "tool":
            call = await self._service(ToolPreview, kind).pending(name, args, self._context)
            tool = call.tool
            return Target(kind, tool.name, tool.server, tool.aliases, tool.safe), call.args
        if kind == "model":
            await self._service(Endpoints, kind).ready()
            found = await threads.run(lambda: env.connection(name, remember=False, fetch=False))
            return Target(kind, f"{found.endpoint}/{found.model}"), {}
        if kind == "skill":
            with env.service(Uses).acting_for(self._context):
                self._service(SkillMembers, kind).skill_resources(name)
            return Target(kind, name), args
        everything = self._context.changed(extra={SHOW_DENIED: True})
        if kind == "prompt":
            with env.service(Uses).acting_for(everything):
                own = env.prompts().get(name) if env.service(PromptMembers, None) else None
            if own:
                defaults = {a.name: a.default for a in own.arguments if a.default is not None}
                return Target(kind, name), {**defaults, **args}
        if not server:
            mcp = self._service(McpMembers, kind)
            listing, key = (
                (mcp.mcp_prompts, "name") if kind == "prompt" else (mcp.mcp_resources, "uri")
            )
            server = next(
                (e["server"] for e in await listing(None, everything) if e[key] == name), None
            )
        if not server:
            hint = " Name its server with --server." if kind == "resource" else ""
            raise NotFoundError(f"No {kind} {name!r} is listed here.{hint}")
        return Target(kind, name, self._service(McpRecords, kind).record(server)), args

    def _service(self, key: Any, kind: str) -> Any:
        if (service := self._env.service(key, None)) is None:
            raise NotFoundError(f"No active plugin has such a {kind}.")
        return service
