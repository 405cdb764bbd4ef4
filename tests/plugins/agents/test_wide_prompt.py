def test_a_prompt_piped_in_utf16_is_the_prompt(sandbox, serve):
    server = serve("Done.")
    (file := sandbox.root / "prompt").write_bytes("grün\r\ntext".encode("utf-16"))
    with file.open("rb") as stdin:
        assert sandbox.run("ask", stdin=stdin).stdout == "Done.\n"
    assert server.seen[0].prompts == ["grün\ntext"]
