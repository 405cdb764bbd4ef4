import json
import re


def test_verbs_and_flags(sandbox, server, file):
    quiet = sandbox.run("environment", "--quiet")
    assert (quiet.returncode, quiet.stdout, quiet.stderr) == (0, "", "")
    assert sandbox.json("environment") == json.loads(file.read_text())
    assert len(server.requests) == 1
    summary = sandbox.run("environment", "refresh").stdout
    assert re.search(r"(?m)^python +3\.99\.1 ", summary) and "answered 204" in summary
    assert "not tested" in sandbox.run("environment", "--skip-network", "refresh").stdout
    assert len(server.requests) == 2
    assert sandbox.run("environment", "refrsh").returncode == 2


def test_the_summary_stays_short_with_many_tools_and_few_runtimes(sandbox):
    tools = "".join(f"@tool\ndef t{number:02}(): pass\n" for number in range(40))
    sandbox.write("user/tools/many.py", f"from hostcore import tool\n{tools}")
    lines = sandbox.run("environment").stdout.splitlines()
    assert "your tools  t00, t01, t02, t03, t04 and 35 more" in lines
    assert "pnpm        not on PATH" in lines


def test_platform_cli_is_what_help_lists(sandbox):
    listed = re.findall(r"(?m)^  (\S+)", sandbox.run("--help").stdout.partition("Commands:")[2])
    assert sandbox.json("environment")["platformCli"]["commands"] == listed


def test_a_warm_read_imports_nothing_that_probes(sandbox):
    sandbox.run("environment")
    imported = sandbox.python("-v", "-m", "hostcore", "environment").stderr
    assert "import 'hostcore_probe.snapshot'" in imported
    for name in (
        "httpx2",
        "psutil",
        "pydantic",
        "rich",
        "hostcore_process",
        "hostcore_probe.capture",
    ):
        assert f"import '{name}'" not in imported


def test_init_offers_the_boot_instruction_and_adds_it_once(sandbox, server):
    agents = sandbox.write("project/AGENTS.md", "\ufeff# Ours\r\nKeep this.")
    before = agents.read_bytes()
    assert "run `hostcore environment`" in sandbox.run("init").stdout
    assert agents.read_bytes() == before
    added = sandbox.json("init", "--boot-instruction")["added_instruction"]
    expected = before + f"\n\n{added}\n".replace("\n", "\r\n").encode()
    assert agents.read_bytes() == expected
    assert "AGENTS.md" not in sandbox.run("init", "--boot-instruction").stdout
    assert agents.read_bytes() == expected and server.requests == []


def test_init_follows_no_link_out_of_the_project(sandbox):
    outside = sandbox.write("home/notes", "mine")
    (sandbox.project / "AGENTS.md").symlink_to(outside)
    result = sandbox.run("init", "--boot-instruction")
    assert result.returncode == 1 and "Replace the link" in result.stderr
    assert outside.read_text() == "mine"


def test_init_offers_nothing_without_the_plugin(sandbox):
    sandbox.write("user/settings.yaml", "plugins: {probe: false}")
    assert sandbox.json("init").keys() == {"created", "kept"}
