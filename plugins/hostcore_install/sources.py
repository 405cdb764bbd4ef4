"""A source as people paste it: a git URL with a folder and a ref, or a local folder."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from hostcore import HostcoreError, masking

PROTOCOLS = ("https", "http", "ssh", "git", "file")

_URL = r"(?P<scheme>\w+)://(?:(?P<user>[^/]*)@)?(?P<host>[^/]*)(?P<path>.*)"
_SCP = r"(?:(?P<user>\w[\w.-]*)@)?(?P<host>\w[\w.-]+):(?P<path>[^:].*)"
_HOST = r"(\w[\w.-]*|\[[\da-fA-F:]+\])(:\d+)?"
# The page of a folder or file: on GitLab, on Gitea, and on GitHub or Bitbucket.
_PAGES = (
    r"(.+?)/-/(?:tree|blob)/(.+)",
    r"(/[^/]+/[^/]+)/src/(?:branch|tag|commit)/(.+)",
    r"(/[^/]+/[^/]+)/(?:tree|blob|src|commit|releases/tag)/(.+)",
    r"(.+\.git)/(?:tree|blob)/(.+)",
)
_MANIFEST = r"(?i)(^|/)(SKILL\.md|(\.claude-plugin/)?plugin\.json)$"


class Source(NamedTuple):
    """Where an install comes from. `url` has no credential; `given_url` has those that were typed.

    `page` is a web page's `REF/FOLDER`. Only the repository knows where such a ref ends.
    """

    url: str
    is_git: bool
    folder: str = ""
    ref: str = ""
    page: str = ""
    given_url: str = ""

    @property
    def path(self) -> Path:
        """The place of a `file:` URL."""
        return Path(self.url.removeprefix("file://"))


def checked_folder(text: str) -> str:
    parts = [part for part in re.sub(_MANIFEST, "", text).split("/") if part not in ("", ".")]
    if ".." in parts or "\\" in text or not text.isprintable():
        raise HostcoreError(f"{text!r} is not a folder inside the source. Write it as skills/pdf.")
    return "/".join(parts)


def checked_ref(text: str) -> str:
    if re.search(r"^[-+]|[\s:*?~^\[\\]|\.\.|@\{", text) or not text.isprintable():
        raise HostcoreError(f"{text!r} is not a branch, a tag or a commit. Correct it.")
    return text


def _local(text: str, is_git: bool) -> Source:
    path = os.path.expanduser(text)
    if os.path.isfile(path):
        path = re.sub(_MANIFEST, "", path.replace(os.sep, "/")) or "."
    if not os.path.isdir(path):
        is_short = re.fullmatch(r"\w[\w-]*/\w[\w.-]*", text)
        example = f"https://github.com/{text if is_short else 'OWNER/REPOSITORY'}"
        raise HostcoreError(f"{text!r} is no folder and no git URL. Give one, such as {example}")
    is_bare = all(os.path.exists(f"{path}/{name}") for name in ("HEAD", "objects", "refs"))
    return Source(f"file://{os.path.realpath(path)}", is_git or is_bare)


def _remote(text: str) -> Source | None:
    text = re.sub(r"^git\+|^(?=(github|gitlab)\.com/)", lambda m: "" if m[0] else "https://", text)
    if not (found := re.fullmatch(_URL, text) or re.fullmatch(_SCP, text)):
        return None
    scheme = found.groupdict().get("scheme", "").lower()
    user, host, path = found["user"] or "", found["host"], found["path"].partition("?")[0]
    path, page = unquote(path).rstrip("/") if scheme else path.rstrip("/"), ""
    if scheme == "file" and host in ("", "localhost"):
        path = re.sub(r"^/(?=\w:)", "", path) if os.name == "nt" else path  # file:///C:/...
        if not os.path.isdir(path) and (split := re.fullmatch(r"(.+?)/(?:tree|blob)/(.+)", path)):
            path, page = split.groups()
        return _local(path, True)._replace(page=page)
    if split := next(filter(None, (re.fullmatch(each, path) for each in _PAGES)), None):
        path, page = split.groups()
    if scheme not in (*PROTOCOLS[:-1], ""):
        raise HostcoreError(f"{scheme}: is not supported. Use {', '.join(PROTOCOLS)}.")
    # Policy must see the very path that the server will.
    is_plain = not re.search(r"(^|/)\.\.?(/|$)|[%\\?#]|^-", path) and (user + path).isprintable()
    if not (is_plain and path and re.fullmatch(_HOST, host) and not re.search(r"^-|[\\?]", user)):
        raise HostcoreError("That is not the URL of a git repository. Copy it from its web page.")
    # Over SSH the user is an account, such as `git`. Elsewhere it may be a token.
    account = user.partition(":")[0] if scheme in ("ssh", "") else ""
    masking.remember(user.rpartition(":")[2] if user != account else "", sure=True)
    start, rest = (f"{scheme}://", path.replace(" ", "%20")) if scheme else ("", f":{path}")
    url, given = (f"{start}{who}{who and '@'}{host.lower()}{rest}" for who in (account, user))
    return Source(url, True, page=page, given_url=given)


def parse(text: str, folder: str | None = None, ref: str | None = None) -> Source:
    """`folder` and `ref` are the options, which come before what `text` says."""
    place, _, fragment = (text, "", "") if os.path.exists(text) else text.partition("#")
    named, _, inner = unquote(fragment).partition(":")
    is_git = bool(named or ref)
    remote = None if os.path.exists(place) else _remote(place.strip())
    source = remote or _local(place, is_git)
    if source.page:
        if folder or ref:
            raise HostcoreError("That URL names its ref and folder already. Give them only once.")
        return source._replace(page=checked_folder(source.page))  # Its fragment is an anchor.
    if named == "readme":
        named = ""
    source = source._replace(folder=checked_folder(folder or inner), ref=checked_ref(ref or named))
    if source.is_git:
        return source
    return _local(str(source.path / source.folder), False)
