import re
from pathlib import Path

from support.vendors import KEY, OpenAI

MANUAL = (Path(__file__).parents[3] / "docs/providers.md").read_text()
COMPATIBLE, NEW_PROTOCOL, *_ = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


class Acme(OpenAI):
    def answer(self, request):
        if request.headers["X-Acme-Key"] != KEY:
            return 401, ""
        if "from" in request.query:
            return 200, {"items": [{"slug": "two"}]}
        return 200, {"items": [{"slug": "one", "window": 8}], "next": "2"}


def test_the_compatible_vendor_works_as_printed(sandbox, serve):
    sandbox.write("user/providers/acme.py", COMPATIBLE)
    sandbox.json("login", "acme", "--url", serve(key=KEY).url, "--token-stdin", input=KEY)
    assert [row["name"] for row in sandbox.json("models")] == ["acme/alpha", "acme/beta"]


def test_the_new_protocol_works_as_printed_and_is_not_imported_to_list(sandbox, serve):
    sandbox.install("acme", NEW_PROTOCOL + "\nimport sys; print('imported', file=sys.stderr)")
    sandbox.json("plugins")
    sandbox.json("login", "acme", "--url", serve(Acme).url, "--token-stdin", input=KEY)
    listing = sandbox.run("models")
    rows = [line.split()[:2] for line in listing.stdout.splitlines()]
    assert rows == [["acme/one", "8"], ["acme/two", "unknown"]]
    assert listing.stderr == ""
