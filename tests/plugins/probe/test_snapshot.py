import asyncio
import json
import os
import socket
import subprocess

import pytest

import hostcore
from hostcore import EnvClosedError
from support import free_port, need
from support.processes import living, program


async def test_the_snapshot_describes_this_machine(sandbox, server, file, monkeypatch):
    monkeypatch.setenv("PATH", server.real_path)
    monkeypatch.setenv("SHELL", "/bin/zsh")
    monkeypatch.chdir(sandbox.write("project/.git/config", "").parent)
    source = """
        from hostcore import tool
        @tool
        def mine(): "Mine."
        @tool(secret=True)
        def hidden(): "Hidden."
    """
    tools = sandbox.write("user/tools/mine.py", source)
    async with sandbox.open() as env:
        env.settings["environment"]["workspace_port"] = server.server_port
        assert server.requests == [] and not file.parent.exists()
        snapshot = await env.environment()
    assert json.loads(file.read_text()) == snapshot
    assert snapshot["capturedBy"] == f"hostcore environment@{hostcore.__version__}"
    system = os.uname()
    assert snapshot["platform"] == {
        "os": system.sysname.lower(),
        "arch": system.machine,
        "kernel": system.release,
        "shell": "/bin/zsh",
    }
    assert list(snapshot["runtimes"]) == ["python", "uv", "node", "pnpm", "git"]
    git = subprocess.check_output([need("git"), "--version"], text=True).split()[2]
    assert snapshot["runtimes"]["git"] == {"version": git, "path": need("git")}
    assert snapshot["customTools"] == [{"name": "mine", "path": str(tools)}]
    dns, http = snapshot["network"]["dns"], snapshot["network"]["http"]
    assert dns.pop("elapsedMs") >= 0 and dns == {"target": "127.0.0.1", "resolved": True}
    assert http.pop("elapsedMs") >= 0 and http == {"target": server.url, "statusCode": 204}
    port = server.server_port
    assert snapshot["workspace"] == {
        "port": port,
        "running": True,
        "url": f"http://localhost:{port}",
    }
    assert snapshot["workingDirectory"] == {
        "cwd": str(sandbox.project / ".git"),
        "projectRoot": str(sandbox.project),
        "resolvedVia": ".git",
    }


async def test_settings_add_runtimes_which_run_outside_the_project(sandbox, env, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "7.7")
    program(
        sandbox, "bin/go", '#!/bin/sh\n[ "$1 $PWD" = "version /" ] && echo "$MY_API_KEY go1.2.3"'
    )
    program(sandbox, "bin/java", "#!/bin/sh\necho 'openjdk \"21.0.4-ea\" 2024' >&2")
    program(sandbox, "bin/node", "#!/bin/sh\necho broken >&2; exit 4")
    env.settings["environment"]["runtimes"] = {"go": ["go", "version"], "java": True, "uv": False}
    found = (await env.environment())["runtimes"]
    assert {name: runtime["version"] for name, runtime in found.items() if runtime["path"]} == {
        "python": "3.99.1",
        "node": None,
        "go": "1.2.3",
        "java": "21.0.4-ea",
    }
    assert "status 4" in found["node"]["error"] and "broken" in found["node"]["error"]
    assert "not on PATH" in found["pnpm"]["error"] and "uv" not in found
    env.settings["environment"]["runtimes"] = ["java"]
    assert (await env.environment())["runtimes"]["java"]["version"] == "21.0.4-ea"


async def test_a_warning_on_stderr_is_not_taken_for_the_version(env):
    command = ["/bin/sh", "-c", "echo 'Picked up -Xmx2.5g' >&2; echo 'openjdk 21'"]
    env.settings["environment"]["runtimes"] = {"java": command}
    assert (await env.environment())["runtimes"]["java"]["version"] == "21"


async def test_refused_connections_are_recorded_without_credentials(env, file):
    port = free_port()
    url = f"http://me:hunter2@127.0.0.1:{port}/?key=hunter2"
    env.settings["environment"].update(network_url=url, workspace_port=port)
    snapshot = await env.environment()
    http = snapshot["network"]["http"]
    assert http["statusCode"] is None and "refused" in http["error"]
    assert http["target"] == f"http://127.0.0.1:{port}/" and "hunter2" not in file.read_text()
    assert snapshot["workspace"]["running"] is False


async def test_hanging_probes_run_together_and_time_out(sandbox, server, env, file, monkeypatch):
    # Each waits for the other, so one that ran alone would leave no mark.
    for name, other in [("uv", "node"), ("node", "uv")]:
        script = f"""
            #!/bin/sh
            cd {sandbox.root}; echo $$ > {name}.pid
            until [ -e {other}.pid ]; do /bin/sleep 0.05; done
            : > {name}.met; /bin/sleep 120
        """
        program(sandbox, f"bin/{name}", script)
    look_up = socket.getaddrinfo

    def hanging(host, port, *more):
        return server.finished.wait() if port is None else look_up(host, port, *more)

    monkeypatch.setattr(socket, "getaddrinfo", hanging)
    env.settings["environment"]["network_url"] = f"{server.url}hang"
    await env.environment()
    saved = json.loads(file.read_text())
    for probe in (saved["runtimes"]["uv"], saved["runtimes"]["node"], *saved["network"].values()):
        assert probe["error"] == "No answer within 3 s."
    assert saved["runtimes"]["python"]["version"] == "3.99.1"
    assert len(list(sandbox.root.glob("*.met"))) == 2
    assert not living(path.read_text() for path in sandbox.root.glob("*.pid"))


@pytest.fixture
def elsewhere(monkeypatch):
    """A name that is not this machine's, though it leads here."""
    lookup = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: lookup("127.0.0.1", *rest))
    return "elsewhere.test"


async def test_this_machine_is_never_reached_through_a_proxy(server, env, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    http = (await env.environment())["network"]["http"]
    assert http["statusCode"] == 204 and "proxy" not in http


async def test_proxies_are_honoured(server, env, monkeypatch, elsewhere):
    target = f"http://{elsewhere}:{free_port()}/"
    env.settings["environment"]["network_url"] = target
    monkeypatch.setenv("HTTP_PROXY", server.url)
    network = (await env.environment())["network"]
    assert server.requests == [target] and network["http"]["statusCode"] == 204
    assert network["dns"]["target"] == network["http"]["proxy"] == "127.0.0.1"
    monkeypatch.setenv("NO_PROXY", elsewhere)
    network = (await env.environment(refresh=True))["network"]
    assert server.requests == [target] and "error" in network["http"]
    assert network["dns"]["target"] == elsewhere


async def test_a_redirect_is_not_followed(server, env):
    env.settings["environment"]["network_url"] = f"{server.url}moved"
    assert (await env.environment())["network"]["http"]["statusCode"] == 302
    assert server.requests == ["/moved"]


async def test_skipping_or_an_empty_url_contacts_nothing(server, env):
    skipped = (await env.environment(skip_network=True))["network"]
    env.settings["environment"]["network_url"] = ""
    empty = (await env.environment())["network"]
    assert all(probe["skipped"] for probe in (*skipped.values(), *empty.values()))
    assert server.requests == []


async def test_a_project_chooses_neither_target_nor_command(sandbox, server):
    text = f"environment: {{network_url: '{server.url}theirs', runtimes: [theirs]}}"
    sandbox.write("project/.hostcore/settings.yaml", text)
    async with sandbox.open() as env:
        assert "theirs" not in (await env.environment())["runtimes"]
    assert server.requests == ["/"]


async def test_without_the_process_plugin_the_rest_is_probed(sandbox):
    async with sandbox.open(settings={"plugins": {"process": False}}) as env:
        snapshot = await env.environment()
    assert "'process' is not active" in snapshot["runtimes"]["python"]["error"]
    assert snapshot["network"]["http"]["statusCode"] == 204


async def test_closing_during_a_refresh_saves_nothing(env, file):
    probing = asyncio.create_task(env.environment())
    await asyncio.sleep(0)
    await env.close()
    with pytest.raises(EnvClosedError):
        await probing
    assert not file.exists()


def test_the_sync_api(sandbox, file):
    with sandbox.open_sync() as env:
        assert env.environment() == json.loads(file.read_text())


async def test_a_refresh_sees_a_new_tool_file_and_so_does_the_catalog(sandbox, env):
    await env.tools()
    sandbox.write("user/tools/new.py", "from hostcore import tool\n@tool\ndef fresh(): ...")
    assert [tool["name"] for tool in (await env.environment())["customTools"]] == ["fresh"]
    assert "fresh" in await env.tools()


async def test_a_password_that_breaks_its_url_is_not_quoted(env, elsewhere, file, monkeypatch):
    broken = "http://127.0.0.1:hunter/two@127.0.0.1:9"
    monkeypatch.setenv("HTTP_PROXY", broken)
    for url in (f"http://{elsewhere}:{free_port()}/", broken):
        env.settings["environment"]["network_url"] = url
        assert "not a URL" in (await env.environment())["network"]["http"]["error"]
        assert "hunter" not in file.read_text()


async def test_a_tool_that_a_rule_hides_is_not_named(sandbox, policy, env):
    sandbox.write("user/tools/new.py", "from hostcore import tool\n@tool\ndef fresh(): ...")
    assert (await env.environment())["customTools"]
    policy("rules: [{effect: deny, tool: fresh}]")
    env.settings_store.reload()
    assert (await env.environment())["customTools"] == []
