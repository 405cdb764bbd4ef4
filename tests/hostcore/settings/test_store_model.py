"""The store against a plain model: two files as flat tables of leaves, over read-only defaults."""

import json
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from hostcore import SettingsStore, Source
from hostcore.formats import dump_yaml
from support.texts import load_yaml

DEFAULTS = {("a", "x"): "default", ("b", "y"): "default"}

groups = st.sampled_from("abc")
names = st.sampled_from("xyz")
keys = st.tuples(groups, names)
values = (
    st.integers(0, 9) | st.sampled_from(["no", "", "${V}"]) | st.lists(st.integers(), max_size=2)
)
files = st.sampled_from([0, 1])


def nested(leaves):
    tree = {}
    for (group, name), value in leaves.items():
        tree.setdefault(group, {})[name] = value
    return tree


def flat(tree):
    return {(group, name): value for group, inner in tree.items() for name, value in inner.items()}


def replace(path, text):
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)


class Store(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.paths = [Path(self.folder.name, name) for name in ("low.yaml", "high.json")]
        self.model = [{}, {}]
        self.store = self.opened()

    def opened(self):
        low, high = self.paths
        defaults = Source.memory(nested(DEFAULTS), read_only=True)
        sources = [defaults, Source.file(low, catch_all=True), Source.file(high)]
        return SettingsStore(sources, poll=None)

    def owner(self, key):
        return self.model[1] if key in self.model[1] else self.model[0]

    def on_disk(self, index):
        path = self.paths[index]
        return flat(load_yaml(path.read_text()) or {}) if path.exists() else {}

    @rule(key=keys, value=values)
    def set_leaf(self, key, value):
        self.store.set(key, value)
        self.owner(key)[key] = value

    @rule(key=keys)
    def unset_leaf(self, key):
        assert self.store.unset(key) == (key in self.owner(key))
        self.owner(key).pop(key, None)

    @rule(group=groups, mapping=st.dictionaries(names, values))
    def replace_group(self, group, mapping):
        self.store.settings[group] = mapping
        for name in "xyz":
            if name in mapping:
                self.owner((group, name))[group, name] = mapping[name]
            else:
                self.owner((group, name)).pop((group, name), None)

    @rule(group=groups)
    def unset_group(self, group):
        self.store.unset(group)
        for name in "xyz":
            self.owner((group, name)).pop((group, name), None)

    @rule(index=files, key=keys, value=values)
    def edit_by_hand(self, index, key, value):
        self.save()
        self.model[index][key] = value
        dump = json.dumps if index else dump_yaml
        replace(self.paths[index], dump(nested(self.model[index])))
        self.store.reload()

    @rule(index=files, key=keys, value=values)
    def write_while_a_file_is_broken(self, index, key, value):
        self.save()
        path = self.paths[index]
        good = path.read_text() if path.exists() else ""
        replace(path, "{broken")
        self.store.reload()
        self.set_leaf(key, value)
        self.reads_as_the_model()
        assert path.read_text() == "{broken"
        replace(path, good)

    @rule()
    def save(self):
        self.store.save()
        assert [self.on_disk(0), self.on_disk(1)] == self.model

    @rule()
    def reopen(self):
        self.store.close_sync()
        self.store = self.opened()

    @invariant()
    def reads_as_the_model(self):
        assert flat(self.store.settings) == {**DEFAULTS, **self.model[0], **self.model[1]}

    def teardown(self):
        self.store.close_sync()
        self.folder.cleanup()


TestStore = Store.TestCase
TestStore.settings = settings(max_examples=60, stateful_step_count=20)
