import sys

import pytest

from darknet.formats.cache import cache_folder


@pytest.mark.skipif(sys.platform == "win32", reason="the home folder is set another way")
def test_a_cache_of_the_first_release_is_still_found_on_macos(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name, **_: tmp_path / "Library/Caches" / name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert cache_folder() == tmp_path / "cache"
    monkeypatch.delenv("DARKNET_CACHE")
    assert cache_folder() == tmp_path / "Library/Caches/darknet-torch"
    (tmp_path / ".cache/darknet-torch").mkdir(parents=True)
    assert cache_folder() == tmp_path / ".cache/darknet-torch"
