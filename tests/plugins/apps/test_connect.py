"""`hostcore connect` and `disconnect`."""

import codecs
import json
import os
import subprocess
import sys
import tomllib

import pytest

from hostcore import FileError, HostcoreError, NotFoundError, formats
from hostcore_apps.connecting import Connection, list_apps
from hostcore_hookspecs.api.apps import APP_NAMES, Apps
from support.confined import contents
from support.mcp_servers import Fake, configure

SECRET = "hunter2-hunter2-7Qx"
CURSOR = "home/.cursor/mcp.json"


@pytest.fixture
async def env(sandbox):
    async with sandbox.open(lazy=True) as env:
        yield env


@pytest.fixture
def unstarted(monkeypatch):
    """For the tests of files alone, since starting an entry takes most of a second."""

    async def no_tools(*_):
        return []

    monkeypatch.setattr("hostcore_apps.connecting.tools_of", no_tools)


async def connect(env, app, profile=None, search=None, move=False, dry_run=False):
    return await Connection(env, app, dry_run).connect(profile, search, move)


def disconnect(env, app, dry_run=False):
    return Connection(env, app, dry_run).disconnect()


def read(file):
    text = file.read_text()
    return tomllib.loads(text) if file.suffix == ".toml" else formats.parse(text, file)


def with_servers(sandbox, known, **servers):
    if known.section == "mcp_servers":
        tables = []
        for name, fields in servers.items():
            plain = {f"env.{key}": value for key, value in fields.pop("env", {}).items()} | fields
            tables += [f"\n[mcp_servers.{name}] # mine\n"]
            tables += (f"{key} = {json.dumps(value)}\n" for key, value in plain.items())
        return sandbox.write(known.files[0], '# mine\nmodel = "m"\n' + "".join(tables))
    text = json.dumps({"theme": 1, known.section: servers}, indent="\t")
    return sandbox.write(known.files[0], text.replace("{\n", "{\n\t// mine\n", 2))


@pytest.mark.parametrize("app", APP_NAMES)
async def test_move_disables_what_answers_and_disconnect_restores_the_file(sandbox, env, app):
    apps = env.service(Apps)
    good = Fake(sandbox, tools=["echo"]).entry(env={"API_KEY": SECRET})
    file = with_servers(sandbox, apps.table()[app], good=good, broken={"command": "absent-x"})
    before = contents(sandbox.home)

    done = await connect(env, app, move=True)

    assert [(row["name"], row["moved"]) for row in done.data["servers"]] == [
        ("good", True),
        ("broken", False),
    ]
    assert "2 tools answered" in done.text() and "'absent-x' is not on PATH" in done.text()
    servers = read(file)[apps.table()[app].section]
    assert servers["hostcore"] == apps.entry(app)
    assert servers.keys() - apps.disabled(file) == {"hostcore", "broken"}
    assert file.read_text().count("mine") >= 2
    with open(done.data["backup"], "rb") as backup:
        assert backup.read() == before[str(file.relative_to(sandbox.home))][1]
        assert os.name == "nt" or os.stat(backup.name).st_mode & 0o077 == 0
    (record,) = (sandbox.user / "data/connections").glob("*.json")
    undone = record.read_text(), disconnect(env, app).text()
    assert SECRET not in "".join([done.text(), done.note, json.dumps(done.data), *undone])
    assert contents(sandbox.home) == before and not record.exists()


@pytest.mark.parametrize("app", APP_NAMES)
async def test_twice_is_harmless_and_a_new_file_goes_with_its_folders(sandbox, env, unstarted, app):
    await connect(env, app)
    once = contents(sandbox.home)
    assert [(row["name"], row["state"]) for row in list_apps(env).data] == [(app, "connected")]
    assert "is connected already" in (await connect(env, app)).text()
    assert disconnect(env, app, dry_run=True).data["changes"]
    assert contents(sandbox.home) == once
    disconnect(env, app)
    assert "nothing to undo" in disconnect(env, app).text()
    assert contents(sandbox.home) == {} and list_apps(env).data == []


@pytest.mark.parametrize(
    "content",
    [
        *(b"", b"{}", b"// only this", b'{"mcpServers": null}', b'{"mcpServers":{}}\n'),
        b'{"a": "\\ud83d", "a": 1e400}',
        codecs.BOM_UTF8 + b'{\r\n  "caf\xc3\xa9": 1.10,\r\n}\r\n',
        '{"é": 1}'.encode("utf-16"),
    ],
)
async def test_a_file_keeps_its_encoding_mode_and_link(sandbox, env, unstarted, content):
    (real := sandbox.write("home/dotfiles/mcp.json", "")).write_bytes(content)
    real.chmod(0o640)
    (link := sandbox.write(CURSOR, "")).unlink()
    link.symlink_to(real)
    before = contents(sandbox.home)
    await connect(env, "cursor")
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert json.detect_encoding(real.read_bytes()) == json.detect_encoding(content)
    assert list_apps(env).data[0]["state"] == "connected"
    disconnect(env, "cursor")
    assert contents(sandbox.home) == before


async def test_disconnect_keeps_edits_made_in_between(sandbox, env, unstarted):
    await connect(env, "cursor")
    file = sandbox.root / CURSOR
    data = read(file)
    data["mcpServers"]["hostcore"]["timeout"] = 5
    data["mcpServers"]["later"] = {"command": "x"}
    file.write_text("// new\n" + json.dumps(data))
    disconnect(env, "cursor")
    assert file.read_text() == '// new\n{"mcpServers": { "later": {"command": "x"}}}'


@pytest.mark.parametrize(
    ("app", "text", "reason"),
    [
        ("cursor", '{"mcpServers": {"a": {"command": "x"}', "is not valid JSON"),
        ("cursor", "[]", "holds a list"),
        ("cursor", '{"mcpServers": []}', "has no mapping at mcpServers"),
        ("cursor", '{"mcpServers": {"hostcore": {"command": "other"}}}', "has another server"),
        ("codex", "[mcp_servers.a]\ncommand = x\n", "is not valid TOML"),
        ("codex", '[mcp_servers.hostcore]\nurl = "http://127.0.0.1:9"\n', "has another server"),
    ],
)
async def test_a_file_that_cannot_take_the_entry_is_never_written(sandbox, env, app, text, reason):
    file = sandbox.write(env.service(Apps).table()[app].files[0], text)
    with pytest.raises(FileError, match=reason):
        await connect(env, app, move=True)
    if "valid" in reason or "list" in reason:
        with pytest.raises(FileError, match=reason):
            disconnect(env, app)
        assert list_apps(env).data[0]["state"] == "failed"
    else:
        assert not disconnect(env, app).data["changes"]
    assert file.read_text() == text and env.mcp_status() == []


async def test_a_pasted_entry_keeps_its_options_and_comes_back(sandbox, env, unstarted):
    mine = {"command": "hostcore", "args": ["serve", "--safe"], "env": {"TOKEN": SECRET}}
    file = sandbox.write(CURSOR, text := json.dumps({"mcpServers": {"hostcore": mine}}))
    done = await connect(env, "cursor", search=True)
    entry = read(file)["mcpServers"]["hostcore"]
    assert os.path.isabs(entry["command"]) and entry["args"] == ["serve", "--safe", "--search"]
    assert entry["env"] == {"TOKEN": SECRET, "HOSTCORE_HOME": str(sandbox.user)}
    assert SECRET not in done.text() and "only tool_call and tool_read" in done.note
    assert "run this again" in disconnect(env, "cursor").note
    assert file.read_text() == text
    disconnect(env, "cursor")
    assert read(file) == {"mcpServers": {}}


async def test_a_file_from_another_machine_gets_its_servers_back(sandbox, env):
    ours, moved = {"command": "/bin/hostcore", "args": ["serve"]}, {"a": {"command": "x"}}
    data = {"mcpServers": {"hostcore": ours}, "mcpServersMovedToHostcore": moved}
    file = sandbox.write(CURSOR, json.dumps(data))
    disconnect(env, "cursor")
    assert read(file) == {"mcpServers": moved}


async def test_a_dry_run_saves_and_starts_nothing(sandbox, env):
    fake = Fake(sandbox)
    sandbox.write(CURSOR, json.dumps({"mcpServers": {"a": fake.entry()}}))
    before = contents(sandbox.home)
    text = (await connect(env, "cursor", move=True, dry_run=True)).text()
    assert "+ mcpServers.hostcore.args" in text and "mcpServers.a is now" in text
    assert contents(sandbox.home) == before and not fake.log.exists() and env.mcp_status() == []
    assert not (sandbox.user / "data/connections").exists()


async def test_what_works_only_in_the_shell_or_was_not_imported_stays(sandbox, monkeypatch):
    monkeypatch.setenv("ONLY_IN_SHELL", SECRET)
    (program := sandbox.root / "site/snake").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    entry = Fake(sandbox, tools=["echo"]).entry
    configure(sandbox, taken=entry("other"))
    servers = {
        "on_path": entry(command="snake"),
        "variable": entry(env={"KEY": "${ONLY_IN_SHELL}"}),
        "taken": entry(),
        "off": entry(disabled=True),
    }
    file = sandbox.write(CURSOR, json.dumps({"mcpServers": servers}))
    async with sandbox.open(lazy=True) as env:
        rows = (await connect(env, "cursor", move=True)).data["servers"]
    assert list(read(file)["mcpServers"]) == ["hostcore", "variable", "taken", "off"]
    reasons = ["", "may need a variable", "not imported", "disabled there"]
    assert all(reason in row["stays"] for reason, row in zip(reasons, rows, strict=True))
    assert SECRET not in file.read_text()


async def test_nothing_moves_to_an_entry_that_the_app_will_not_start(sandbox, env):
    data = {"mcp": {"allowed": ["a"]}, "mcpServers": {"a": Fake(sandbox).entry()}}
    file = sandbox.write("home/.gemini/settings.json", json.dumps(data))
    done = await connect(env, "gemini", move=True)
    assert done.status == 1 and "disabled by mcp.allowed" in done.note
    assert read(file)["mcp"] == {"allowed": ["a"]}


async def test_an_entry_that_does_not_answer_is_not_written(sandbox, env):
    text = json.dumps(
        {"mcpServers": {"hostcore": {"command": "hostcore", "args": ["serve", "-x"]}}}
    )
    file = sandbox.write(CURSOR, text)
    with pytest.raises(HostcoreError, match=r"does not answer.*No such option"):
        await connect(env, "cursor")
    assert file.read_text() == text


async def test_the_entry_carries_the_shells_policy(sandbox, env, monkeypatch):
    monkeypatch.setenv("HOSTCORE_POLICY", policy := str(sandbox.write("policy.yaml", "{}")))
    assert env.service(Apps).entry("codex")["env"]["HOSTCORE_POLICY"] == policy


def test_a_large_catalog_gets_the_offer_of_search(sandbox):
    configure(sandbox, many=Fake(sandbox, tools=[f"t{n}" for n in range(100)]).entry())
    assert "--search" not in sandbox.run("connect", "claude-code").stderr
    note = sandbox.run("connect", "codex").stderr
    assert "hostcore connect codex --search" in note and "only tool_call and tool_read" in note
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "hostcore", "connect", "codex"]
    ends = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=sandbox.project, text=True, **ends) as child:
        os.close(theirs)
        shown = b""
        while b"Use search?" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, b"y\n")
        assert "3 tools answered, with 101 to search" in child.stdout.read()
    os.close(ours)
    entry = read(sandbox.home / ".codex/config.toml")["mcp_servers"]["hostcore"]
    assert entry["args"] == ["serve", "--search"]


async def test_only_what_the_profile_serves_is_moved(sandbox):
    sandbox.write("user/settings.yaml", "profiles: {few: {include: [a__*], search: true}, all: {}}")
    entry = Fake(sandbox, tools=["echo"]).entry
    file = sandbox.write(CURSOR, json.dumps({"mcpServers": {"a": entry("a"), "b": entry("b")}}))
    before = file.read_text()
    async with sandbox.open(lazy=True) as env:
        with pytest.raises(NotFoundError, match="There are: few, all"):
            await connect(env, "cursor", "many", move=True)
        assert file.read_text() == before and env.mcp_status() == []
        done = await connect(env, "cursor", "few", move=True)
        assert list(read(file)["mcpServers"]) == ["hostcore", "b"]
        assert "with 1 to search" in done.text() and "tool_call and tool_read" in done.note
        await connect(env, "cursor", "all", move=True)
        ((_, ours),) = read(file)["mcpServers"].items()
        assert ours["args"][-3:] == ["serve", "--profile", "all"]
        disconnect(env, "cursor")
    assert file.read_text() == before


async def test_an_import_never_names_the_caller(sandbox, env, unstarted):
    server = {"command": "x", "args": ["${principal.claims.email}", "$${principal.id}"]}
    sandbox.write(CURSOR, json.dumps({"mcpServers": {"a": server}}))
    assert not (await connect(env, "cursor", move=True)).data["servers"][0]["moved"]
    saved = env.settings_store.get(("mcp", "a"))
    assert saved["args"] == ["$${principal.claims.email}", "$${principal.id}"]
    assert saved["enabled"] is False


async def test_a_later_releases_record_is_left_alone(sandbox, env, unstarted):
    await connect(env, "cursor")
    (record,) = (sandbox.user / "data/connections").glob("*.json")
    record.write_text('{"version": 2}')
    before = contents(sandbox.home)
    with pytest.raises(FileError, match="later release"):
        disconnect(env, "cursor")
    assert contents(sandbox.home) == before and record.read_text() == '{"version": 2}'


async def test_what_the_app_writes_during_an_edit_is_not_lost(sandbox, env):
    file, record = sandbox.write(CURSOR, "{}"), Connection(env, "cursor").record
    with pytest.raises(FileError, match="changed by another program"):
        record.save(lambda editor: (editor.set(("a",), 1), file.write_text('{"b": 2}')))
    assert read(file) == {"b": 2} and not record.path.exists()


async def test_a_moved_server_that_cannot_go_back_is_named(sandbox, env):
    entry = Fake(sandbox, tools=["echo"]).entry
    file = sandbox.write(CURSOR, json.dumps({"mcpServers": {"a": entry("a"), "b": entry("b")}}))
    await connect(env, "cursor", move=True)
    data = read(file)
    del data["mcpServersMovedToHostcore"]["b"]
    data["mcpServers"]["a"] = {"command": "newer"}
    file.write_text(json.dumps(data))
    note = disconnect(env, "cursor").note
    assert "a stays under" in note and "b is no longer under" in note
    assert list(read(file).values()) == [{"a": entry("a")}, {"a": {"command": "newer"}}]


async def test_a_server_that_stayed_moves_once_it_is_mended(sandbox, env):
    entry = Fake(sandbox, tools=["echo"]).entry
    servers = {"boxed": entry(sandboxEnabled=True), "typo": entry(command="absent-x")}
    file = sandbox.write(
        env.service(Apps).table()["vscode"].files[0], json.dumps({"servers": servers})
    )
    await connect(env, "vscode", move=True)
    env.settings_store.set("mcp.boxed.enabled", True)
    env.settings_store.set("mcp.boxed.trust_hints", True)
    file.write_text(file.read_text().replace("absent-x", sys.executable))
    text = (await connect(env, "vscode", move=True)).text()
    assert "hostcore mcp remove typo" in text and "--replace" not in text
    assert list(read(file)["servers"]) == ["hostcore", "typo"]


async def test_a_server_with_a_relative_path_stays_until_it_has_a_folder(sandbox, env):
    entry = Fake(sandbox, tools=["echo"]).entry()
    entry["env"] = {**entry.get("env", {}), "DATABASE": "notes.db"}
    file = sandbox.write("home/.claude.json", json.dumps({"mcpServers": {"notes": entry}}))
    text = (await connect(env, "claude-code", move=True)).text()
    assert "hostcore config set mcp.notes.cwd '${project}'" in text
    assert "notes" in read(file)["mcpServers"]
    env.settings_store.set("mcp.notes.cwd", "${project}")
    await connect(env, "claude-code", move=True)
    assert list(read(file)["mcpServers"]) == ["hostcore"]


async def test_the_file_with_the_servers_is_the_one_that_is_edited(sandbox, env, unstarted):
    bare = sandbox.write("home/.config/opencode/opencode.json", '{"theme": "x"}')
    server = {"type": "local", "command": ["x"]}
    file = sandbox.write(bare.with_suffix(".jsonc"), json.dumps({"mcp": {"a": server}}))
    done = await connect(env, "opencode", move=True, dry_run=True)
    assert done.data["file"] == str(file) and done.data["servers"][0]["moved"]


@pytest.mark.parametrize(
    ("app", "old", "new"),
    [
        ("windsurf", ".codeium/windsurf/mcp_config.json", ".config/devin/mcp_config.json"),
        (
            "claude-desktop",
            ".config/Claude/claude_desktop_config.json",
            "AppData/Local/Packages/Claude_a1/LocalCache/Roaming/Claude/claude_desktop_config.json",
        ),
    ],
)
async def test_a_file_that_its_app_has_left_is_not_edited(sandbox, env, unstarted, app, old, new):
    for name in (old, new):
        file = sandbox.write(f"home/{name}", '{"mcpServers": {"a": {"command": "x"}}}')
        assert (await connect(env, app, dry_run=True)).data["file"] == str(file)


async def test_a_moved_server_keeps_its_time_for_a_call(sandbox, env, unstarted):
    text = '[mcp_servers.a]\ncommand = "absent-x"\ntool_timeout_sec = 600\n'
    file = sandbox.write("home/.codex/config.toml", text)
    await connect(env, "codex", move=True)
    assert read(file)["mcp_servers"]["hostcore"]["tool_timeout_sec"] == 600


@pytest.mark.parametrize(
    ("app", "written"), [("cline", 900), ("zed", 900), ("gemini", 900_000), ("opencode", 900_000)]
)
async def test_an_app_waits_as_long_as_the_slowest_server_may_take(env, app, written):
    env.settings_store.set("mcp.a", {"command": "absent-x", "timeout": 60})
    assert "timeout" not in env.service(Apps).entry(app)
    env.settings_store.set("mcp.a.timeout", 900)
    assert env.service(Apps).entry(app)["timeout"] == written


async def test_gemini_is_told_to_pass_on_the_credentials_of_servers(sandbox, monkeypatch):
    monkeypatch.setenv("A_TOKEN", SECRET)
    fake = Fake(sandbox, tools=["echo"]).entry()
    check = f'test "$T" = "$(printf %s {SECRET[:7]} {SECRET[7:]})" && exec "$@"'
    args = [str(sandbox.write("check.sh", check)), fake["command"], *fake["args"]]
    servers = {
        "hostcore": {"command": "hostcore", "args": ["serve"], "env": {"B_KEY": "mine"}},
        "a": {"command": "sh", "args": args, "env": {"T": "$A_TOKEN", "B": "$B_KEY"}},
    }
    configure(sandbox, b={"command": "absent-x", "env": {"C": "${secret:c}"}})
    file = sandbox.write("home/.gemini/settings.json", json.dumps({"mcpServers": servers}))
    async with sandbox.open(lazy=True) as env:
        await connect(env, "gemini", move=True)
    given = read(file)["mcpServers"]["hostcore"]["env"]
    assert (given["A_TOKEN"], given["B_KEY"], "secret" in given) == ("${A_TOKEN}", "mine", False)
    assert read(file)["mcp"]["excluded"] == ["a"]


async def test_codex_outwaits_a_stuck_server(sandbox, env, unstarted):
    text = '[mcp_servers.a]\ncommand = "absent-x"\nstartup_timeout_sec = 40\n'
    file = sandbox.write("home/.codex/config.toml", text)
    await connect(env, "codex", move=True)
    assert read(file)["mcp_servers"]["hostcore"]["startup_timeout_sec"] == 60
    env.settings_store.set("mcp.a.start_timeout", 90)
    await connect(env, "codex")
    assert read(file)["mcp_servers"]["hostcore"]["startup_timeout_sec"] == 110
    disconnect(env, "codex")
    assert file.read_text() == text


async def test_entries_that_were_written_by_hand_are_known(sandbox, env, unstarted):
    servers = {
        "hostcore": {"command": "hostcore", "args": "serve", "env": None},
        "mine": {"command": "uvx", "args": ["hostcore[search]@latest", "serve"]},
    }
    file = sandbox.write(CURSOR, json.dumps({"mcpServers": servers}))
    done = await connect(env, "cursor", move=True)
    assert "mine runs hostcore too" in done.note and not env.mcp_status()
    entry = read(file)["mcpServers"]["hostcore"]
    assert entry["args"] == ["serve"] and "HOSTCORE_HOME" in entry["env"]


async def test_a_switch_for_another_project_is_named(sandbox, env):
    data = {
        "mcpServers": {"a": {"command": "x"}},
        "projects": {"/b": {"disabledMcpServers": ["a"]}},
    }
    sandbox.write("home/.claude.json", json.dumps(data))
    assert "/b disables a" in (await connect(env, "claude-code", move=True, dry_run=True)).note
