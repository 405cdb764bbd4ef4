import json

from support.texts import PROJECT, write_skill


def test_list_show_and_overview(sandbox):
    assert "No skills" in sandbox.run("skills").stderr
    write_skill(sandbox, "x", "base", root="user/skills")
    folder = write_skill(sandbox, "x", "{{x}} more")
    sandbox.write(folder / "a.txt", "A")
    sandbox.write(f"{PROJECT}/bad/SKILL.md", "nothing")
    sandbox.write(f"{PROJECT}/y/SKILL.md", '---\ndescription: "a\\nz\\tb\\e[31m"\n---\n')
    listing = sandbox.run("skills")
    assert listing.stdout == "x\tproject (over user)\tAbout x.\ny\tproject\ta z b\\x1b[31m\n"
    assert listing.returncode == 0 and "bad/SKILL.md, line 1" in listing.stderr
    assert [(row["name"], row["origin"]) for row in sandbox.json("skills")] == [
        ("x", "project"),
        ("y", "project"),
    ]
    shown = sandbox.json("skills", "show", "x")
    assert (shown["body"], shown["resources"]) == ("base more", ["a.txt"])
    assert sandbox.run("skills", "show", "x", "a.txt").stdout == "A\n"
    bad = sandbox.run("skills", "show", "bad")
    assert bad.returncode == 1 and "has no description" in bad.stderr
    assert "x from project replaces the one from user" in sandbox.json()["notes"]


def test_check_is_stricter_than_loading(sandbox):
    headers = {
        "Upper": ("name: Upper\ndescription: D.", "warning", 2, "lowercase"),
        "a--b": ("name: a--b\ndescription: D.", "warning", 2, "single hyphens"),
        "moved": ("name: other\ndescription: D.", "warning", 2, "in the folder 'moved'"),
        "unnamed": ("description: D.", "error", 1, "no name"),
        "long": (f"name: long\ndescription: {'x' * 1025}", "warning", 3, "1,025 characters"),
        "colon": ("name: colon\ndescription: a: b", "error", 3, "Quote"),
        "typo": ("name: typo\ndescription: D.\nlicence: MIT", "error", 4, "mean 'license'"),
        "meta": ("name: meta\ndescription: D.\nmetadata: [a]", "error", 4, "metadata"),
        "hash": ("name: hash\ndescription: Fix #12", "warning", 3, "loses '#12'"),
        "vendor": ("name: vendor\ndescription: D.\nmodel: m", "warning", 4, "specification"),
    }
    for folder, (header, *_) in headers.items():
        sandbox.write(f"{PROJECT}/{folder}/SKILL.md", f"---\n{header}\n---\nBody")
    write_skill(sandbox, "twin")
    write_skill(sandbox, "twin", folder="copy")
    write_skill(sandbox, "links", "[a](https://a.test) `[b](b.md)` [c](SKILL.md#top)\n[d](d.md)")
    write_skill(sandbox, "range", "{{links[9]}}")
    result = sandbox.run("skills", "check", "--format", "json")
    remarks = {remark["file"].split("/")[-2]: remark for remark in json.loads(result.stdout)[::-1]}
    expected = {
        **{folder: rest for folder, (_, *rest) in headers.items()},
        "copy": ("error", 2, "has the name of"),
        "links": ("warning", 6, "d.md"),
        "range": ("error", 5, "bad range"),
    }
    assert result.returncode == 1 and len(json.loads(result.stdout)) == len(expected) + 1
    for folder, (level, line, words) in expected.items():
        assert (remarks[folder]["level"], remarks[folder]["line"]) == (level, line)
        assert words in remarks[folder]["message"]


def test_check_of_a_path_sees_the_layers_and_judges_only_that_path(sandbox):
    write_skill(sandbox, "Wrong", "one line", root="user/skills")
    folder = write_skill(sandbox, "données", "{{Wrong[1]}}")
    good = sandbox.run("skills", "check", str(folder / "SKILL.md"))
    assert (good.returncode, good.stdout) == (0, "") and "1 skill: 0 errors" in good.stderr
    write_skill(sandbox, "draft", "{{Wrong[2]}}", root="project/drafts")
    bad = sandbox.run("skills", "check", "drafts")
    assert bad.returncode == 1
    assert bad.stdout.startswith("drafts/draft/SKILL.md:5: error: has a bad range")
    empty = sandbox.run("skills", "check", str(sandbox.home))
    assert empty.returncode == 1 and "no SKILL.md" in empty.stderr


def test_a_warm_listing_imports_nothing_heavy(sandbox):
    write_skill(sandbox, "x")
    sandbox.run("skills")
    imported = sandbox.python("-X", "importtime", "-m", "hostcore", "skills").stderr
    assert "hostcore_skills.library" in imported
    for module in (
        "pydantic",
        "rich",
        "hostcore_tools.",
        "hostcore_uses.",
        "ruamel",
        "hostcore_prompts.",
    ):
        assert f" {module}" not in imported
