"""Where an install comes from, and that nothing in it runs or leads out."""

import base64
import functools
import http.server
import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcore import HostcoreError
from hostcore_install.sources import parse
from support.installs import Folder, bodies, install, skill

HUB = "https://github.com/acme/kit"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{HUB}/", (HUB, "", "", "")),
        ("github.com/acme/kit?tab=readme-ov-file#readme", (HUB, "", "", "")),
        (f"git+{HUB}.git#v1:skills/a/", (f"{HUB}.git", "skills/a", "v1", "")),
        (f"{HUB}/tree/feature/x/my%20skills", (HUB, "", "", "feature/x/my skills")),
        (f"{HUB}/blob/main/pdf/SKILL.md#usage", (HUB, "", "", "main/pdf")),
        ("https://me:token@GitHub.com/acme/kit", (HUB, "", "", "")),
        ("https://lab/a/b/c/-/tree/v1/d?ref_type=tags", ("https://lab/a/b/c", "", "", "v1/d")),
        ("git@github.com:acme/kit.git#v1", ("git@github.com:acme/kit.git", "", "v1", "")),
        ("ssh://git:password@host:22/kit", ("ssh://git@host:22/kit", "", "", "")),
    ],
)  # fmt: skip
def test_urls_as_people_paste_them(text, expected):
    source = parse(text)
    assert (source.url, source.folder, source.ref, source.page) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("ext::sh -c touch% x", "--upload-pack=touch x", "ssh://-oProxyCommand=x/kit", "fd::1"),
        *("ftp://host/kit", f"{HUB}#--upload-pack=x", f"{HUB}#main:../x", "host:-x", "acme/kit"),
        *(f"{HUB}/../../evil/kit", f"{HUB}/%2e%2e/x", "https://evil.example\\@github.com/acme/kit"),
    ],
)
def test_what_is_no_source(text):
    with pytest.raises(HostcoreError):
        parse(text)


@given(st.lists(st.sampled_from([*"-/:@#.%? ", "..", "https://", "ssh://", "host", "tree", "%2e"])))
def test_no_text_becomes_an_option_or_a_way_out(parts):
    try:
        source = parse("".join(parts) or "-")
    except HostcoreError:
        return
    assert not any(text.startswith("-") for text in (source.url, source.given_url, source.ref))
    assert ".." not in f"{source.url}/{source.folder}/{source.page}".split("/")


def test_a_folder_at_a_ref(sandbox):
    source = Folder(sandbox, "kit", {"skills/pdf/SKILL.md": skill("pdf", "Tagged.")})
    first = source.commit()
    source.git("tag", "-a", "v1", "-m", "One")
    source.git("checkout", "-b", "feature/x")
    second = source.commit({"skills/pdf/SKILL.md": skill("pdf", "Branch.")})
    for words, commit, body in [
        ([f"{source.url}#v1:skills/pdf"], first, "Tagged."),
        ([f"{source.url}/tree/feature/x/skills/pdf"], second, "Branch."),
        ([source, "--ref", first, "--folder", "skills/pdf"], first, "Tagged."),
    ]:
        done = install(sandbox, *words)
        assert (done["name"], done["commit"], bodies(sandbox)) == ("pdf", commit, {"pdf": body})
    assert "no folder 'pfd'" in sandbox.run("install", f"{source.url}#v1:pfd").stderr
    assert "v2" in sandbox.run("install", f"{source.url}#v2").stderr


def test_nothing_runs_and_nothing_leads_out(sandbox, monkeypatch):
    ran, secret = sandbox.root / "ran", sandbox.write("secret.md", "Private.")
    python = f"open({str(ran)!r}, 'w')"
    files = dict.fromkeys(("tools/a.py", "plugins/a.py", "setup.py", "sitecustomize.py"), python)
    source = Folder(
        sandbox, "kit", {**files, "skills/a/SKILL.md": skill("a"), "shared.md": "Ours."}
    )
    links = {
        "out.md": secret,
        "up.md": "../../../../secret.md",
        "here": ".",
        "in.md": "../../shared.md",
    }
    for name, target in {**links, "sly.md": "here/here/../../../../../secret.md"}.items():
        (source.path / "skills/a" / name).symlink_to(target)
    commit = source.commit({".gitattributes": "* filter=mine"})
    blob = source.git("rev-parse", "HEAD:shared.md")
    inner = source.git("mktree", given=f"100644 blob {blob}\tescaped")
    entries = (
        f"{source.git('ls-tree', 'HEAD')}\n040000 tree {inner}\t..\n160000 commit {commit}\tsub"
    )
    tree = source.git("mktree", given=entries)
    source.git("update-ref", "HEAD", source.git("commit-tree", tree, "-m", "Odd"))
    for name in ("post-checkout", "reference-transaction"):
        sandbox.write(f"hooks/{name}", f"#!/bin/sh\ntouch {ran}").chmod(0o755)
    config = f'[core]\nhooksPath={sandbox.root}/hooks\n[filter "mine"]\nsmudge=touch {ran}\n'
    sandbox.write("home/.gitconfig", config)
    sandbox.write("project/bin/git", f"#!/bin/sh\ntouch {ran}").chmod(0o755)
    monkeypatch.setenv("PATH", str(sandbox.project / "bin"), prepend=os.pathsep)
    for place, more in ((source.url, ["../escaped", "sub"]), (source, [])):
        left_out = {each.split()[0] for each in install(sandbox, place)["left_out"]}
        assert left_out == {
            "tools",
            "plugins",
            *more,
            *(f"skills/a/{n}.md" for n in ("out", "up", "sly")),
        }
        [root] = sandbox.user.glob("installed/kit/*/kit")
        assert [f.read_text() for f in root.glob("skills/a/[!S]*.md")] == ["Ours."]
    sandbox.json("tools")
    assert not ran.exists() and not list(sandbox.user.rglob("escaped"))


def test_too_large_a_source_is_refused_unread(sandbox):
    source = Folder(sandbox, "big", {"SKILL.md": skill("big"), "data": ""})
    os.truncate(source.path / "data", 10**12)
    assert "over the limit" in sandbox.run("install", str(source), "--yes").stderr


@pytest.fixture
def hosted(sandbox):
    """The URL of a repository on a web server that wants a password, and the URL with that."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if (
                self.headers["Authorization"]
                == f"Basic {base64.b64encode(b'me:s3cr3t-pw').decode()}"
            ):
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    source = Folder(sandbox, "work", {"SKILL.md": skill("one")})
    source.commit()
    source.git("update-server-info")
    (sandbox.root / "web/acme").mkdir(parents=True)
    (source.path / ".git").rename(sandbox.root / "web/acme/acme-kit.git")
    handler = functools.partial(Handler, directory=sandbox.root / "web")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/acme/acme-kit.git"
        yield url, url.replace("//", "//me:s3cr3t-pw@")
        server.shutdown()


def test_a_credential_is_used_and_neither_shown_nor_kept(sandbox, hosted):
    done, wrong = (sandbox.run("install", hosted[1] + end, "--yes") for end in ("", "x"))
    assert bodies(sandbox) == {"one": "Do it."} and wrong.returncode == 1
    kept = [file.read_bytes() for file in sandbox.user.rglob("*") if file.is_file()]
    assert "s3cr3t" not in str([done.stdout, done.stderr, wrong.stderr, kept])


def test_policy_holds_in_a_running_process(sandbox, hosted, policy):
    install(sandbox, hosted[1], "--name", "renamed")
    local = Folder(sandbox, "acme-local", {"SKILL.md": skill("local")})
    local.commit()
    install(sandbox, local.url)
    origin = hosted[0].partition("/acme")[0]
    with sandbox.open_sync() as env:
        for text, allowed in [
            ("allow_plugins: []", []),
            ("allow_plugins: ['*']", ["local", "one"]),
            ("allow_plugins: [acme-*]", ["local", "one"]),
            ("allow_plugins: [renamed]", ["one"]),
            ("{allow_plugins: [acme-*], deny_plugins: ['*://*']}", []),
            ("allow_plugins: [kit, 'http://*/acme-kit', 'http://*kit']", []),
            (f"allow_plugins: ['{origin}/acme/*']", ["one"]),
            (f"allow_plugins: ['{hosted[0]}', '{local.url}']", ["local", "one"]),
            ("deny_plugins: [Acme_Kit]", ["local"]),
            ("deny_plugins: ['file://*']", ["one"]),
            ("deny_skills: [one]", ["local"]),
        ]:
            policy(text)
            env.settings_store.reload()
            assert list(env.skills()) == allowed, text
    policy(f"allow_plugins: ['{origin}/acme/*']")
    assert [row["state"] for row in sandbox.json("install")] == ["denied", "active"]
    refused = sandbox.run("install", str(local), "--name", "acme-two", "--yes")
    assert "allow_plugins" in refused.stderr and len(sandbox.json("install")) == 2
    policy("allow_plugins: [acme-*]")
    assert install(sandbox, str(local), "--name", "acme-two")["state"] == "installed"


@pytest.mark.parametrize(("theirs", "ours"), [("sha256", "sha1"), ("sha1", "sha256")])
def test_a_repository_may_have_another_hash_than_gits_default(sandbox, monkeypatch, theirs, ours):
    kit = Folder(sandbox, "kit", {"a/SKILL.md": skill("a")})
    kit.git("init", f"--object-format={theirs}")
    commit = kit.commit()
    monkeypatch.setenv("GIT_DEFAULT_HASH", ours)
    install(sandbox, kit.url, "--ref", commit[:12])
    assert list(bodies(sandbox)) == ["a"]
