"""Seeded fuzzing of the parsers that have no property test beside their feature's tests."""

import json
import os
import posixpath
import random
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import click
import httpx2

from hostcore import EndpointError, FileError, ForgeError, HostcoreError, SettingsError
from hostcore.http import origin_of
from hostcore.masking import masked, scrubbed, secrets_in
from hostcore.text import expand
from hostcore.tree import format_key, parse_key
from hostcore_agents.cli_inputs import schema
from hostcore_apps.edits import Editor
from hostcore_apps.records import Record
from hostcore_forge.definitions import checked
from hostcore_hookspecs.api.addresses import parse_url, url_pattern
from hostcore_install import sources
from hostcore_mcp.variables import VariableTranslator
from hostcore_models.http import _status_error
from hostcore_models.providers import base_url
from hostcore_process.executables import read_shim
from hostcore_tools.signatures import documented
from support.activity import line, log_file
from support.forge import doubler
from support.serving import message, write_skill

ODD = ["", " ", "\n", "\t", "\0", "\\", '"', "'", "é", "\u2028", "\udcff", "٣", "9" * 30]
VALUES = [None, True, 0, -1, 1.5, 1e400, "", "x", "$prev", "${input.n", [], [[]], {}, {"": {}}]
SAMPLES = Path(__file__).parent.parent / "stored/samples/1"
MARKER = "s3cr3t-Marker-0123456789"


def texts(*pieces, count=1500, longest=8):
    chance = random.Random(1)
    weights = [4] * len(pieces) + [1] * len(ODD)
    for _ in range(count):
        yield "".join(chance.choices([*pieces, *ODD], weights, k=chance.randint(0, longest)))


def mutants(data, count, values=VALUES):
    """`data` with one part, at any depth, replaced by a value of another kind."""
    chance = random.Random(1)

    def mutated(value):
        if not (isinstance(value, dict | list) and value) or chance.random() < 0.15:
            return chance.choice(values)
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        copy = value.copy()
        copy[key] = mutated(value[key])
        return copy

    return [mutated(data) for _ in range(count)]


def test_any_settings_key_is_refused_or_can_be_written_back():
    for text in texts("a", ".", '"', "'", "\\"):
        with suppress(SettingsError):
            path = parse_key(text)
            assert parse_key(format_key(path)) == path


def test_placeholders_can_be_escaped_and_their_values_stay_text(sandbox, monkeypatch):
    monkeypatch.setenv("A", "${B}")
    monkeypatch.setenv("B", MARKER)
    for text in texts("$", "{", "}", "${", "${A}", "A", ":-", "project"):
        assert expand(text.replace("${", "$${"), "It", None) == text
        with suppress(SettingsError):
            assert MARKER not in expand(text, "It", sandbox.project)


def test_other_apps_variables_become_placeholders_or_stay_as_they_are(sandbox):
    for text in texts("$", "{", "}", "${", "env:", "input:", "file:", "A", "%", "/"):
        assert expand(VariableTranslator("codex", "/w").translated(text), "It", None) == text
        for dialect in ("common", "gemini"):
            translated = VariableTranslator(dialect, "/w").translated(text)
            assert translated == text or re.search(r"\$|\{env:", text)


def test_a_credential_in_a_url_is_masked_whatever_surrounds_it():
    for text in texts("a", "/", "?", "&", "=", "@", ":", "#", "://"):
        for url in (f"https://me:{MARKER}@host/{text}", f"https://host/?token={MARKER}&{text}"):
            assert MARKER not in scrubbed(url), url
            assert MARKER not in masked(url, secrets_in(text, url, to_line_end=False)), url


async def test_any_url_is_refused_or_has_the_origin_that_requests_go_to(sandbox):
    async with sandbox.open(lazy=True) as env:
        providers = env.login_presets()
    pieces = ("a", "B", ".", ":", "80", "/", "@", "[", "]", "::1", "?", "#", "ß", "。")
    for number, text in enumerate(texts(*pieces, count=4000, longest=5)):
        try:
            url = base_url(f"http://{text}", providers[number % len(providers)])
        except EndpointError as error:
            assert error.kind == "url"
            continue
        origin = origin_of(url)
        assert origin_of(origin) == origin
        assert not urlsplit(url).password
        with suppress(httpx2.InvalidURL):
            assert origin_of(str(httpx2.URL(url))) == origin, url


def test_any_refusal_from_a_vendor_becomes_one_line():
    class Keyless:
        key, masked = None, str

    bodies = mutants({"error": {"message": "no\nway", "detail": ["x"]}}, 100)
    dates = ("Wed, ", "21 ", "Oct ", "2015 ", "07:28:00 ", "GMT", "+9999", "-", "1", ".", "99999 ")
    for number, wait in enumerate(texts(*dates)):
        response = httpx2.Response(429, headers={"Retry-After": wait.encode(errors="replace")})
        body = bytearray(json.dumps(bodies[number % 100]).encode())
        error = _status_error("http://127.0.0.1/v1", response, body, Keyless, None, None)
        assert str(error).isprintable() and (error.retry_after or 0) >= 0


def test_any_docstring_gives_a_description():
    def function():
        pass

    sections = ("Args:\n", "Returns:\n", "Parameters\n----\n", "Returns\n---\n", "Raises:\n")
    fields = (":param ", ":type ", ":return", ":raises ", "@param ", "@type ", "@return", "@rtype")
    for text in texts(*sections, *fields, "    ", "a", " (int)", ":", " : ", "\n", count=4000):
        function.__doc__ = f"Keep this.\n\n{text}"
        description, notes = documented(function)
        assert description.startswith("Keep this."), text
        assert all(isinstance(note, str) for note in notes.values())


def test_any_batch_file_is_a_shim_of_a_real_file_or_none(sandbox):
    target = sandbox.write("site/a.exe", "")
    pieces = ('"%~dp0\\a.exe" %*\n', '"%dp0%', '" %*', "node ", '"%_prog%" ', "-x ", "@", "..\\")
    found = 0
    for text in texts(*pieces, "SET ", "NODE_PATH=", "a.exe", count=200, longest=3):
        (file := sandbox.site / "a.cmd").write_bytes(os.fsencode(text))
        if shim := read_shim(file):
            found += 1
            assert Path(shim.target) == target
    assert found


def test_any_definition_of_a_forged_tool_is_admitted_unchanged_or_refused():
    for definition in mutants({**doubler(output_schema={}), "output": {"n": "$steps.add"}}, 500):
        with suppress(ForgeError):
            assert checked(definition) == definition


def test_any_links_in_a_skill_are_checked(sandbox):
    pieces = ("[a](", ")", "](", "`", "```", "..", "/", "%00", "%ff", "#", "a" * 300, "http:")
    for number, text in enumerate(texts(*pieces, count=200, longest=12)):
        write_skill(sandbox, f"s{number}", f"[gone](gone.md)\n{text}".replace("\udcff", ""))
    result = sandbox.run("skills", "check", "--format", "json")
    assert result.stdout.count("links to gone.md") == 200, result.stderr


async def test_any_list_from_a_vendor_gives_models_or_a_clear_error(sandbox, fake_server):
    model = {
        "id": "m",
        "name": "m",
        "context_length": 9,
        "max_input_tokens": 9,
        "meta": {"n_ctx": 9},
    }
    model |= {"pricing": {"prompt": "1"}, "architecture": {"input_modalities": ["text"]}}
    model |= {"inputTokenLimit": 9, "supportedGenerationMethods": ["generateContent"]}
    shown = {"parameters": "num_ctx 9", "capabilities": ["completion"], "model_info": {"a": 1}}
    bodies = mutants({"data": [model], "models": [model], **shown}, 24)
    server = fake_server(lambda request: (200, bodies[int(request.path.split("/")[1])]))
    vendors = ("openrouter", "anthropic", "gemini", "ollama")
    providers = {
        f"e{n}": {"provider": vendors[n % 4], "url": f"{server.url}/{n}/v1", "auth": "key"}
        for n in range(len(bodies))
    }
    async with sandbox.open(settings={"providers": providers}) as env:
        await env.models_ready()
        kinds = {endpoint.error_kind for endpoint in env.endpoints().values()}
        assert None in kinds and kinds <= {None, "answer", "url"}
        for found in env.models().values():
            assert found.model and isinstance(found.context_window, int | None)


def test_no_line_from_a_client_stops_the_server(sandbox):
    sandbox.write("user/settings.yaml", "plugins: {probe: false}")
    valid = [
        message("tools/call", name="absent", arguments={"a": 1}),
        message("tools/list", cursor="after:a"),
        message("prompts/get", name="absent", arguments={"a": "b"}),
        message("resources/read", uri="skill://a/b"),
    ]
    lines = [json.dumps(mutant) for body in valid for mutant in mutants(body, 30)]
    lines += texts("{", "}", "[", '"id":', "1", "\r", "\ufeff", count=100)
    first, last = (json.dumps({**message("tools/list"), "id": id}) for id in ("first", "last"))
    result = sandbox.run(
        "serve", input="\n".join([first, *lines, last, ""]), errors="surrogateescape"
    )
    answers = {str(a.get("id")): a for a in map(json.loads, result.stdout.splitlines())}
    assert result.returncode == 0 and "tools" in answers["last"]["result"]
    assert '"code":-32603' not in result.stdout


def test_any_file_of_an_app_is_refused_or_edited_and_put_back():
    for name, pieces in {
        "a.json": ("{}", "null", "{", "}", '"s":', ",", "//", "/**/"),
        "a.toml": ("[s]\n", "s", "k", "=", "{}", "#", "k = " + "9" * 5000),
    }.items():
        for text in texts(*pieces, count=600, longest=4):
            with suppress(FileError):
                (editor := Editor(Path(name), text)).set(("s", "a"), {"k": 1})
                (undoing := Editor(Path(name), editor.text())).undo(editor.notes, None)
                assert undoing.text() == text


def test_any_record_of_connect_is_used_or_called_damaged(tmp_path):
    stored = json.loads((SAMPLES / "connection/cursor.json").read_text())
    text = (SAMPLES / "connection/after.json").read_text()
    (file := Record(tmp_path, "app", tmp_path).path).parent.mkdir()
    damaged = 0
    for mutant in mutants(stored, 300):
        file.write_text(json.dumps(mutant))
        try:
            Editor(Path("a.json"), text).undo(Record(tmp_path, "app", tmp_path).notes or [], None)
        except FileError as error:
            damaged += "is damaged" in str(error)
    assert damaged


def test_any_line_of_the_log_is_shown_or_left_out(sandbox):
    usage = {"input_tokens": 1, "output_tokens": 1, "cached_tokens": 1, "cost": 0.1}
    extremes = [10**400, "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"]
    records = mutants(json.loads(line(kind="model", usage=usage)), 1500, VALUES + extremes)
    sandbox.write(log_file(sandbox), "".join(f"{json.dumps(each)}\n" for each in records))
    for words in ([], ["--summary"]):
        result = sandbox.run("logs", *words)
        assert result.returncode == 0 and "add" in result.stdout, result.stderr
        assert "damaged lines" in result.stderr


def test_any_schema_is_refused_or_is_json():
    for text in texts("a", " int", ",", ":", '{"a":', "NaN}", "1e999}", "1}", longest=3):
        with suppress(click.UsageError):
            assert json.dumps(schema(text.replace("\0", "")), allow_nan=False)


def test_no_source_gives_git_a_control_character():
    for text in texts("git", ":", "%0a", count=300, longest=3):
        for source in (f"ssh://{text}@host/a", f"https://{text}@host/a", f"https://host/a{text}"):
            with suppress(HostcoreError):
                assert sources.parse(source).given_url.isprintable()


def test_a_url_that_an_allowlist_takes_is_requested_below_its_path():
    pattern, allowed = url_pattern("https://a.example/mcp/*"), 0
    for text in texts("/", "/", "/mcp", "/mcp/", "/..", "/.", "%2e", "%2F", ";", "a", count=4000):
        if (address := parse_url(url := f"https://a.example/{text}")) and pattern.allows(address):
            allowed += 1
            assert re.match(r"/+mcp(/|$)", posixpath.normpath(httpx2.URL(url).path)), url
    assert allowed
