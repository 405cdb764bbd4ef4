import pytest

from hostcore import Env, FileError, SettingsError
from support.texts import load_yaml


@pytest.fixture
async def shared(sandbox):
    yield Env.globals
    await Env.globals.close()


def pins(sandbox):
    return load_yaml((sandbox.user / "settings.yaml").read_text())["projects"]


async def test_globals_have_no_project_and_open_no_env(sandbox, shared, monkeypatch):
    monkeypatch.chdir(sandbox.project)
    sandbox.write("project/.hostcore/settings.yaml", "a: project")
    file = sandbox.write("user/settings.yaml", "a: [")
    with pytest.raises(FileError):
        await shared.ready()
    file.write_text("a: user\n")
    settings = await shared.ready()
    assert settings is shared.settings and not Env.envs
    assert (settings["a"], settings["plugins"], settings["projects"]) == ("user", {}, {})

    async with sandbox.open() as env:
        settings["b"] = 1
        await shared.settings_flush()
        assert env.settings["b"] == 1
        await shared.close()
        await shared.close()
        assert not env.closed
    assert shared.settings is not settings and shared.settings["b"] == 1


async def test_pins_are_named_by_their_shortest_unique_suffix(sandbox, shared):
    projects = shared.settings["projects"]
    for folder in ("/fiz/bar/foo", "/faz/bar/foo", "/other/solo", "/"):
        projects[folder] = {"name": "not stored"}
    assert [pin["name"] for pin in projects.values()] == ["fiz/bar/foo", "faz/bar/foo", "solo", "/"]
    assert projects["solo"] is projects["/other/solo"]
    projects["solo"]["colour"] = "red"
    del projects["fiz/bar/foo"]
    assert projects["foo"]["folder"] == "/faz/bar/foo"
    with pytest.raises(SettingsError, match="absolute folder"):
        projects["unknown"] = {}
    with pytest.raises(SettingsError, match="follows from its folder"):
        projects["solo"]["name"] = "mine"
    await shared.settings_flush()
    assert pins(sandbox) == {"/faz/bar/foo": {}, "/other/solo": {"colour": "red"}, "/": {}}


async def test_an_env_reaches_itself_and_its_groups(sandbox, shared):
    own = str(sandbox.project)
    shared.settings["projects"].update({"/a": {"groups": {"work": True}}, "/b": {"groups": {}}})
    await shared.settings_flush()
    async with sandbox.open() as env:
        projects = env.settings["projects"]
        assert projects == {own: {"name": "project", "folder": own}}
        assert projects["this"] is projects[own] is projects["project"]

        projects["this"]["groups"] = {"work": True, "play": False}
        assert set(projects) == {own, "/a"} and "b" not in projects
        projects["/new"] = {"note": 1}
        assert projects["new"]["groups"] == {"work": True}
        env.settings_store.set(("projects", "/b", "note"), "written though unseen")
        env.settings["projects"] = projects.to_dict()
    shared.settings["projects"]["/global"] = {}
    await shared.settings_flush()
    assert pins(sandbox) == {
        "/a": {"groups": {"work": True}},
        "/b": {"groups": {}, "note": "written though unseen"},
        own: {"groups": {"work": True, "play": False}},
        "/new": {"note": 1, "groups": {"work": True}},
        "/global": {},
    }


async def test_an_envs_name_avoids_pins_and_other_open_envs(sandbox):
    twin = sandbox.root / "copy" / "project"
    twin.mkdir(parents=True)
    async with Env.open(sandbox.project) as env:
        assert env.name == "project"
        async with Env.open(twin) as other:
            assert (env.name, other.name) == (f"{sandbox.root.name}/project", "copy/project")
            env.settings["projects"]["this"] = {}
            assert env.name == "project"
    async with Env.open(twin) as other:
        assert other.name == "copy/project"
