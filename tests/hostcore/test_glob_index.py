"""The index of globs may offer too many entries, and never too few."""

import fnmatch
import random
import re

from hostcore_hookspecs.policy import GlobIndex

LETTERS = "abABks_-\n]![\u017f\u212a"  # The last two match s and k when case is ignored.


def test_no_entry_that_matches_is_left_out():
    chance, matched = random.Random(7), 0

    def word(letters, longest):
        return "".join(chance.choices(letters, k=chance.randint(0, longest)))

    for _ in range(40):
        entries = [[word(LETTERS + "****?", 7) for _ in range(2)] for _ in range(25)]
        patterns = [re.compile("|".join(map(fnmatch.translate, e)), re.IGNORECASE) for e in entries]
        index = GlobIndex(entries)
        for glob in (glob for globs in entries for glob in globs):
            like = re.sub(r"[*?]", lambda _: word("abs", 2), glob).swapcase()
            for names in ([like], [word(LETTERS, 6), like.upper()], [word("abks", 4)]):
                expected = [n for n, each in enumerate(patterns) if any(map(each.match, names))]
                found = index.candidates(names)
                assert [n for n in found if n in expected] == expected, (entries, names)
                matched += len(expected)
    assert matched > 5000


def test_a_name_is_tried_against_few_of_many_globs():
    index = GlobIndex([f"*drop_{n}*"] for n in range(1000))
    found = index.candidates(["db__drop_617_now"])
    assert 617 in found and len(found) < 20
    assert not index.candidates(["read_file"])
