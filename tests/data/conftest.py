"""Every test here gets an empty cache, and reaches no public address."""

import pytest

from glassgrad.experiments.data import public


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("GLASSGRAD_CACHE", str(folder))
    # With no host in the address, a download fails before it opens a socket.
    for name, data_set in public.DATA_SETS.items():
        monkeypatch.setitem(public.DATA_SETS, name, data_set._replace(url="http:///"))
    return folder


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file, and gives its path as a string."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write
