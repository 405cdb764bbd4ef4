from support.vendors import KEY


def test_a_key_piped_in_utf16_is_the_key(sandbox, serve):
    arguments = ["login", "box", "--url", serve(key=KEY).url, "--token-stdin"]
    (file := sandbox.root / "key").write_bytes(f"{KEY}\r\n".encode("utf-16"))
    with file.open("rb") as stdin:
        assert sandbox.json(*arguments, stdin=stdin)["models"] == 2
