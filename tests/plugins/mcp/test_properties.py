import json
import random
import re
import string
import uuid

from hypothesis import given, settings
from hypothesis import strategies as st

from hostcore import FileError, SettingsError
from hostcore_mcp.adding import described
from hostcore_mcp.app_files import AppFile
from hostcore_mcp.conversion import Conversion
from hostcore_mcp.names import prefix, qualified

quick = settings(max_examples=150, derandomize=True, database=None, deadline=None)
NAMES = st.text("ab_-. 9é", max_size=6) | st.text("a_", min_size=35, max_size=70)
KEYS = st.sampled_from(
    [
        *("mcpServers", "servers", "mcp", "projects", "excluded", "allowed", "command", "args"),
        *("env", "cwd", "url", "httpUrl", "type", "headers", "oauth", "scope", "timeout"),
        *("disabled", "env_vars", "includeTools", "startup_timeout_ms"),
    ]
)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5000) | st.text("a${}:/", max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@quick
@given(st.sets(st.tuples(NAMES, NAMES), max_size=12))
def test_different_tools_get_different_portable_names(pairs):
    names = {qualified(prefix(server), tool): server for server, tool in pairs}
    assert len(names) == len(pairs)
    for name, server in names.items():
        assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name)
        assert name.partition("__")[0] == prefix(server)


def test_any_file_gives_servers_or_a_clear_error(tmp_path):
    @quick
    @given(st.dictionaries(KEYS, DATA, max_size=2), st.dictionaries(KEYS, DATA, max_size=4))
    def check(document, fields):
        for content in (document, {"servers": {"s": {"command": "x", **fields}}}):
            (file := tmp_path / "settings.json").write_text(json.dumps(content))
            try:
                found = AppFile(file, tmp_path).servers
                entries = [Conversion(server, tmp_path, "${project}").entry for server in found]
            except (FileError, SettingsError):
                continue
            assert entries and all(("url" in entry) != ("command" in entry) for entry in entries)

    check()


def test_a_bare_token_in_the_arguments_is_masked_and_a_name_is_not():
    chance, letters = random.Random(1), string.ascii_letters + string.digits
    for _ in range(300):
        for alphabet in (letters, f"{letters}+/", f"{letters}-_", "0123456789abcdef"):
            body = "".join(chance.choices(alphabet, k=chance.randint(32, 60)))
            for token in (
                f"x{body}",
                f"ghp_{body}",
                f"1102:{body}=",
                str(uuid.UUID(int=chance.getrandbits(128))),
            ):
                assert described({"command": "run", "args": [token]}) == "run ***"
    names = (
        "mcp-server-time==2025.8.4 ghcr.io/github/github-mcp-server:v1.2 mcp-neo4j-cypher-server"
    )
    assert described({"command": "run", "args": names.split()}) == f"run {names}"
