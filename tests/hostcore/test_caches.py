"""`CacheFile` and `Memo`."""

from hostcore.files import CacheFile, Memo


def test_a_cache_answers_only_under_its_key(tmp_path):
    file = tmp_path / "new/cache"
    assert CacheFile(file, 1).read() is None
    CacheFile(file, (1, "a")).write({"n": [1, None]})
    assert CacheFile(file, (1, "a")).read() == {"n": [1, None]}
    assert CacheFile(file, (2, "a")).read() is None


def test_any_changed_byte_makes_it_empty(tmp_path):
    cache = CacheFile(file := tmp_path / "cache", 1)
    cache.write({"answer": 42})
    whole = file.read_bytes()
    for place in range(len(whole)):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert cache.read() is None


def test_a_memo_keeps_the_latest_results_and_none_of_their_texts(tmp_path):
    cache = CacheFile(file := tmp_path / "memo", 1)
    memo = Memo(cache, 2)
    for n in range(9):
        memo.put(f"sesame {n}", [n])
    memo.get("sesame 8").append("changed by its reader")
    memo.save()
    assert [Memo(cache, 2).get(f"sesame {n}") for n in (6, 7, 8)] == [None, [7], [8]]
    assert b"sesame" not in file.read_bytes()
