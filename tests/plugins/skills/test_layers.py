import os
from importlib.metadata import distribution

import pytest
import skills_ref

from hostcore import NotFoundError, Skill, SkillError
from support.texts import PROJECT, plugin, write_skill


async def test_layers_come_in_order(sandbox, monkeypatch):
    roots = [
        "bundle",
        "harness/skills",
        "home/.agents/skills",
        "home/.claude/skills",
        "user/skills",
        "user/more",
        "first",
        "second",
        "project/.claude/skills",
        "project/.agents/skills",
        "project/.hostcore/skills",
    ]
    folders = [write_skill(sandbox, "x", f"{{{{x}}}} {root}", root) for root in roots]
    sandbox.write("user/settings.yaml", "skills: [more]")
    monkeypatch.setenv(
        "HOSTCORE_SKILLS_DIR", f"{sandbox.root}/first{os.pathsep}{sandbox.root}/second"
    )
    bundle = plugin("bundle", skills=[Skill("x", "A record.", "record"), sandbox.root / "bundle"])
    async with sandbox.open(plugins=[bundle], dir=sandbox.root / "harness") as env:
        skill = env.skills()["x"]
    assert skill.body.split() == ["record", *roots]
    assert (list(skill.directories), skill.file) == (folders, folders[-1] / "SKILL.md")
    assert (skill.source, skill.replaces[0], skill.description) == ("project", "bundle", "About x.")


async def test_skill_dirs_replace_every_layer(sandbox):
    write_skill(sandbox, "usual")
    write_skill(sandbox, "many", root="own")
    one = write_skill(sandbox, "one", root="elsewhere")
    bundle = plugin("bundle", skills=[Skill("record", "R.", "r")])
    async with sandbox.open(plugins=[bundle], skill_dirs=[sandbox.root / "own", str(one)]) as env:
        assert list(env.skills()) == ["many", "one"]
    async with sandbox.open(skill_dirs="own") as env:
        with pytest.raises(TypeError, match="list of folders"):
            env.skills()


async def test_an_edit_shows_at_once_even_with_the_same_size_and_time(sandbox):
    async with sandbox.open() as env:
        assert env.skills() == {}
        file = write_skill(sandbox, "x", "old") / "SKILL.md"
        before = file.stat()
        assert env.skills()["x"].body == "old"
        write_skill(sandbox, "x", "new")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert env.skills()["x"].body == "new"
        file.unlink()
        assert env.skills() == {}


async def test_what_a_search_finds(sandbox):
    write_skill(sandbox, "deep", root=f"{PROJECT}/team/docs")
    write_skill(sandbox, "inner", root=f"{PROJECT}/team/docs/deep/examples")
    write_skill(sandbox, "vendored", root=f"{PROJECT}/node_modules")
    write_skill(sandbox, "dotted", root=f"{PROJECT}/.git")
    write_skill(sandbox, "renamed", folder="other")
    sandbox.write(f"{PROJECT}/unnamed/skill.md", "---\ndescription: D.\n---\nBody")
    sandbox.write(f"{PROJECT}/SKILL.md", "stray")
    (sandbox.root / PROJECT / "team/loop").symlink_to("..")
    (sandbox.root / PROJECT / "knot").symlink_to("knot")
    async with sandbox.open(settings={"skills": ["missing"]}) as env:
        assert list(env.skills()) == ["deep", "renamed", "unnamed"]
        missing, stray, knot = env.problems
    assert "knot: is a link to nothing" in knot
    assert "missing, which is not a folder" in missing and "outside any skill's folder" in stray


async def test_a_skill_linked_into_two_layers_counts_once(sandbox):
    write_skill(sandbox, "x", "base", root="user/skills")
    folder = write_skill(sandbox, "x", "{{x}} more")
    (sandbox.project / ".claude/skills").mkdir(parents=True)
    (sandbox.project / ".claude/skills/x").symlink_to(folder)
    async with sandbox.open() as env:
        assert env.skills()["x"].body == "base more"


async def test_loose_front_matter_loads_with_its_text(sandbox):
    text = "---\nname: x\ndescription: Use when: asked\nargument-hint: [a] [b]\n---\nBody"
    sandbox.write(f"{PROJECT}/x/SKILL.md", text)
    async with sandbox.open(strict=True) as env:
        skill = env.skills()["x"]
    assert (skill.description, skill.front_matter["argument-hint"]) == (
        "Use when: asked",
        "[a] [b]",
    )


async def test_a_byte_order_mark_and_crlf_change_nothing(sandbox):
    file = write_skill(sandbox, "x", "one\n\ntwo é") / "SKILL.md"
    async with sandbox.open() as env:
        clean = env.skills()["x"]
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
        assert env.skills()["x"] == clean


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: file.write_text("No front matter"), "line 1: has no description"),
        (lambda file: file.write_text("---\nname: bad\ndescription:\n---"), "line 3: has no desc"),
        (lambda file: file.write_text("---\nname: [a]\n---"), "line 2: has a name that is not"),
        (lambda file: file.write_text("---\na: b\nc: [\n---"), "line 4: is not valid YAML"),
        (lambda file: file.write_bytes(b"---\n\xe9"), "line 2: is not UTF-8"),
        (lambda file: (file.touch(), os.truncate(file, 2**36)), "larger than the limit"),
        (lambda file: file.write_text(f"---\ndescription: {'a' * 65_536}\n---"), "past 65,536"),
        (os.mkfifo, "not a regular file"),
        (lambda file: file.symlink_to("gone"), "link to nothing"),
    ],
)
async def test_a_bad_skill_is_left_out_and_reported(sandbox, spoil, words):
    write_skill(sandbox, "good")
    write_skill(sandbox, "bad", "must not stand in", root="user/skills")
    file = write_skill(sandbox, "bad") / "SKILL.md"
    file.unlink()
    spoil(file)
    async with sandbox.open() as env:
        assert list(env.skills()) == ["good"]
        [problem] = env.problems
        assert str(file) in problem and words in problem
        with pytest.raises(SkillError, match=words):
            env.skill_load(["good", "bad"])
    async with sandbox.open(strict=True) as env:
        with pytest.raises(SkillError, match=words):
            env.skills()


async def test_loading(sandbox):
    for name in ("alpha", "beta"):
        write_skill(sandbox, name, f"Do {name}.")
    write_skill(sandbox, "manual", more="disable-model-invocation: true\n")
    async with sandbox.open() as env:
        catalog = "## Skills\n\n- **alpha**: About alpha.\n- **beta**: About beta."
        assert env.skill_load() == env.skill_catalog() == catalog
        assert "alpha" not in env.skill_catalog(["beta"])
        active = {"beta"}
        payload = env.skill_load(["alpha", "beta", "alpha"], active=active)
        assert payload.system == ['<skill name="alpha">\nDo alpha.\n</skill>']
        assert (payload.result, active) == ("Loaded: alpha. Already active: beta.", {"beta"})
        assert env.skill_load("manual").system == [env.skill_section(env.skills()["manual"])]
        with pytest.raises(NotFoundError, match="Did you mean 'beta'"):
            env.skill_load(["alpha", "betta"])
        for wrong in (lambda: env.skill_load(3), lambda: env.skill_load([3])):
            with pytest.raises(TypeError, match="name"):
                wrong()
        with pytest.raises(TypeError, match="record"):
            env.skill_section("alpha")
        assert env.skill_section(Skill('"><b\n', "", "")).startswith(
            '<skill name="&quot;&gt;&lt;b">'
        )


@pytest.mark.parametrize("other", ["tools", "prompts"])
def test_skills_need_no_other_plugin(sandbox, other):
    write_skill(sandbox, "x")
    with sandbox.open_sync(settings={"plugins": {other: False}}) as env:
        assert list(env.skills()) == ["x"]
        assert env.skill_load("x").result == "Loaded: x."


@pytest.mark.parametrize("package", ["typer", "pydantic-ai-slim"])
async def test_published_skills_read_as_the_reference_library_reads_them(sandbox, package):
    files = [file.locate() for file in distribution(package).files if file.name == "SKILL.md"]
    expected = [skills_ref.read_properties(file.parent) for file in files]
    async with sandbox.open(skill_dirs=[files[0].parents[1]], strict=True) as env:
        skills = env.skills()
        assert len(env.skill_load(skills).system) == len(files)
    assert {s.name: s.description for s in skills.values()} == {
        skill.name: skill.description for skill in expected
    }


async def test_a_search_stops_at_its_limit_and_doctor_hears_of_it(sandbox):
    write_skill(sandbox, "zebra")
    sandbox.write("user/prompts/x.md", "X")
    async with sandbox.open() as env:
        checks = {check.name: check.run for _, check in env.declared("check")}
        assert [checks[name](env)[0].level for name in ("skills", "prompts")] == ["ok", "ok"]
        for number in range(2001):
            (sandbox.root / PROJECT / str(number)).mkdir()
        (sandbox.user / "prompts/more").symlink_to(sandbox.root / PROJECT)
        for name in ("skills", "prompts"):
            assert "over 2,000 folders" in checks[name](env)[0].message
        assert (list(env.skills()), list(env.prompts())) == (["zebra"], ["x"])
