"""Another program's placeholder in a server's URL or header is never sent as it is."""

import pytest

from support.mcp_servers import opened, status

URL = "http://127.0.0.1:9/mcp"


@pytest.mark.parametrize("written", ["$WORK_KEY", "${env:WORK_KEY}", "%WORK_KEY%"])
async def test_the_error_gives_the_right_spelling(sandbox, written):
    servers = {
        "header": {"url": URL, "headers": {"Authorization": f"Bearer {written}"}},
        "query": {"url": f"{URL}?key={written}"},
        "shell": {"command": "sh", "args": ["-c", f"server {written}"]},
    }
    async with opened(sandbox, **servers) as env:
        for name in ("header", "query"):
            assert "Write ${WORK_KEY}" in status(env, name).reason
        assert status(env, "shell").state == "idle"
