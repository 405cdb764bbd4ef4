"""The state rules against a plain model: two Envs, one database, and writes that can fail."""

import os
from contextlib import nullcontext
from dataclasses import dataclass

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from hostcore import (
    ForgeError,
    ForgeStorageError,
    NotFoundError,
    ToolContext,
    ToolFailedError,
    ToolNotFoundError,
    ToolRefusedError,
)
from support.forge import Arithmetic, inverter

LIMIT = MAX_FAILURES = 2
who = st.sampled_from([0, 1])
which = st.sampled_from("aaabc")
statuses = st.sampled_from(["active", "suspended", "demoted"])
setters = st.sampled_from(["host", "library"])


@dataclass
class Modelled:
    tier: str = "session"
    status: str = "active"
    set_by: str = "host"
    successes: int = 0
    failures: int = 0
    in_a_row: int = 0

    def set(self, status, set_by):
        own = self.status == "active" or (self.status, self.set_by) == ("suspended", "library")
        if set_by == "host" or own:
            self.status, self.set_by = status, set_by
            self.in_a_row *= status != "active"
            return True
        return False


def outcome(action, *args, **options):
    try:
        action(*args, **options)
    except (ForgeError, NotFoundError, ToolFailedError, ToolRefusedError) as error:
        return type(error)
    return None


def test_the_registry_agrees_with_a_plain_model(sandbox, database):
    chosen = database.settings(max_session_tools=LIMIT, max_failures=MAX_FAILURES)

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.owner = f"t{os.urandom(4).hex()}"
            self.context = ToolContext(session_id=self.owner, agent_id=self.owner)
            self.model, self.remembered = {}, {}
            self.register(0, "a")

        @rule(env=who, key=which)
        def register(self, env, key):
            full = sum(tool.tier == "session" for tool in self.model.values()) >= LIMIT
            refused = outcome(
                forges[env].register, inverter(self.owner + key), context=self.context
            )
            assert bool(refused) == (full or key in self.model)
            if not refused:
                self.model[key] = Modelled()
                self.remember(env, key)

        @rule(env=who, key=which, status=statuses, set_by=setters, broken=st.booleans())
        def set_state(self, env, key, status, set_by, broken):
            with database.failing() if broken else nullcontext():
                error = outcome(forges[env].set_state, self.owner + key, status, set_by=set_by)
                if key not in self.model:
                    assert error is (None if key in self.remembered else NotFoundError)
                elif error:
                    assert (error, broken) == (ForgeStorageError, True)
                if key in self.model and not (broken and status == "active"):
                    if self.model[key].set(status, set_by):
                        self.outdate(key)
                self.agrees()
            forges[env].flush()

        @rule(env=who, key=which)
        def remember(self, env, key):
            if key in self.model:
                self.remembered[key] = forges[env].state(self.owner + key), True

        def outdate(self, key):
            self.remembered[key] = self.remembered[key][0], False

        @rule(env=who, key=which, status=statuses)
        def set_state_if_unchanged(self, env, key, status):
            if key in self.model:
                seen, current = self.remembered[key]
                state = forges[env].set_state(self.owner + key, status, if_state=seen)
                if current:
                    self.model[key].set(status, "host")
                    self.outdate(key)
                assert state.status == self.model[key].status

        @rule(env=who, key=which, n=st.sampled_from([0, 0, 1]))
        def call(self, env, key, n):
            error = outcome(envs[env].tool_call, self.owner + key, {"n": n}, self.context)
            tool = self.model.get(key)
            if not tool or tool.status != "active":
                assert error is (ToolRefusedError if tool else ToolNotFoundError)
                return
            assert error is (None if n else ToolFailedError)
            tool.successes += n
            tool.failures += 1 - n
            tool.in_a_row = 0 if n else tool.in_a_row + 1
            if tool.in_a_row >= MAX_FAILURES and tool.tier == "session":
                tool.set("suspended", "library")
                self.outdate(key)

        @rule(env=who, key=which)
        def promote(self, env, key):
            error = outcome(forges[env].promote, self.owner + key, "agent")
            assert (error is None) == (key in self.model and self.model[key].tier == "session")
            if not error:
                self.model[key].tier = "agent"

        @rule(env=who, key=which)
        def remove(self, env, key):
            assert forges[env].remove(self.owner + key) == bool(self.model.pop(key, None))

        @rule(env=who)
        def clean_up(self, env):
            kept = {key: tool for key, tool in self.model.items() if tool.tier != "session"}
            assert forges[env].cleanup_session(self.owner) == len(self.model) - len(kept)
            self.model = kept

        @invariant()
        def agrees(self):
            expected = {
                self.owner + key: (t.tier, t.status, t.set_by, t.successes, t.failures)
                for key, t in self.model.items()
            }
            for env, forge in zip(envs, forges, strict=True):
                assert expected == {
                    t.name: (t.tier, t.state.status, t.state.set_by, *t.usage[1:3])
                    for t in forge.list(session_id=self.owner, agent_id=self.owner)
                }
                offered = {name for name in env.tools(context=self.context) if self.owner in name}
                assert offered == {name for name, row in expected.items() if row[1] == "active"}

    with (
        sandbox.open_sync(settings=chosen, plugins=[Arithmetic()]) as one,
        sandbox.open_sync(settings=chosen, plugins=[Arithmetic()]) as two,
    ):
        envs, forges = [one, two], [one.forge, two.forge]
        # Shrinking a failure against a real database would take minutes.
        effort = settings(max_examples=12, stateful_step_count=25, phases=[Phase.generate])
        run_state_machine_as_test(Machine, settings=effort)
