"""`kill -9` a writer of MCP logins and cached lists, at each few lines of the write."""

import json
import os
import sys
from pathlib import Path

from hostcore.testing import Sandbox
from hostcore_mcp.tokens import TokenStore
from hostcore_mcp.tools import CachedList, ToolListCache
from soak.kills import life
from soak.stores import Store

KEY = "local/tokens/0"


class Logins(Store):
    async def write(self, env, n):
        tokens, value = TokenStore(env, "s", self.url), json.dumps({"tokens": {"n": n}})
        assert await tokens.compare_and_set(KEY, await tokens.get(KEY), value, None)

    async def holds(self, env):
        assert {f.stat().st_mode & 0o777 for f in self.sandbox.user.glob("*mcp-auth-*")} <= {0o600}
        value = await TokenStore(env, "s", self.url).get(KEY)
        return json.loads(value)["tokens"]["n"] if value else 0


class Lists(Store):
    async def write(self, env, n):
        ToolListCache(env, "s", {}).save(CachedList("same", [{"name": "tool"}] * 500 * n))

    async def holds(self, env):
        (cache := ToolListCache(env, "s", {})).load("same")
        return len(cache.listing.tools or ()) // 500


def main(root):
    root.mkdir()
    sandbox = Sandbox(root)
    os.environ.update(sandbox.variables)
    for kind, lines in ((Logins, 34), (Lists, 20)):
        store, has_left_a_draft = kind(sandbox, "http://localhost/mcp"), False
        acknowledged = 0
        for line in range(1, lines, 2):
            acknowledged = life(store, acknowledged, 1000, lines=line)
            has_left_a_draft |= any(sandbox.user.rglob("*.tmp"))
        assert has_left_a_draft, "no kill fell inside a write"
        life(store, life(store, acknowledged, 1000, delay=0.05), writes=0)


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "kills")
