from darknet.formats.stock import cache_folder


def test_the_cache_is_in_the_systems_place_unless_one_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name, **_: tmp_path / "Library/Caches" / name)
    assert cache_folder() == tmp_path / "cache"
    monkeypatch.delenv("DARKNET_CACHE")
    assert cache_folder() == tmp_path / "Library/Caches/darknet-torch"
