import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pooch
import pytest

from hierbayes.data import fetch, public


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A registered file, on a loopback server."""
    file = tmp_path / "site" / "table.txt"
    file.parent.mkdir()
    file.write_text("x,y\n1,2\n")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=file.parent))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    registry = tmp_path / "registry.txt"
    registry.write_text(
        f"table.txt sha256:{digest} http://127.0.0.1:{server.server_port}/table.txt"
    )
    monkeypatch.setattr(public, "REGISTRY", registry)
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("HIERBAYES_DATA", raising=False)
    yield file
    server.shutdown()
    server.server_close()


def test_a_file_is_downloaded_once(served):
    path = fetch("table.txt")
    served.unlink()
    assert fetch("table.txt") == path and path.read_text() == "x,y\n1,2\n"


def test_a_changed_download_is_refused(served):
    served.write_text("other")
    with pytest.raises(ValueError, match="hash"):
        fetch("table.txt")


def test_a_local_folder_is_used_and_checked(served, monkeypatch):
    monkeypatch.setenv("HIERBAYES_DATA", str(served.parent))
    assert fetch("table.txt") == served
    served.write_text("other")
    with pytest.raises(ValueError, match="hash"):
        fetch("table.txt")
    served.unlink()
    with pytest.raises(FileNotFoundError, match="HIERBAYES_DATA"):
        fetch("table.txt")
    with pytest.raises(ValueError, match="Known"):
        fetch("other.txt")
