"""The catalogue, against a server on loopback."""

import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch

import darknet
from darknet.formats import catalogue
from darknet.formats.stock import stock_cfgs


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(404 if self.path.startswith("/gone") else 200)
            self.send_header("Content-Length", str(server.claimed or len(server.body)))
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *_):
            pass

    darknet.parse_network_cfg("yolo-demo").save_weights("official")
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.body, server.claimed, server.requests = Path("official").read_bytes(), None, 0
    base = f"http://127.0.0.1:{server.server_port}"
    checksums = ["sha1:" + "0" * 40, f"sha384:{hashlib.sha384(server.body).hexdigest()}"]
    entry = catalogue.CatalogueEntry(
        "yolo-demo.weights", [f"{base}/gone", f"{base}/w"], len(server.body), checksums, ""
    )
    server.entries = {entry.name: entry}
    monkeypatch.setattr("darknet.formats.catalogue.catalogue", lambda: server.entries)
    monkeypatch.delenv("DARKNET_MIRROR")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.usefixtures("project")
def test_a_stock_name_downloads_once(cli, server):
    assert "Predicted" in cli("detect yolo-demo d/a.png").out
    assert Path(cli("weights get yolo-demo").out.strip()).read_bytes() == server.body
    assert server.requests == 2  # the dead address, then the live one
    assert cli("weights list").out.splitlines()[1].split() == ["yolo-demo", "0.7", "yes", "yes"]


def test_the_old_header_is_accepted(cli, server):
    server.entries["yolo-demo"] = replace(server.entries["yolo-demo"], size=len(server.body) + 4)
    assert cli("weights get yolo-demo.weights").out.endswith("yolo-demo.weights\n")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda body: body[:999], "999 bytes"),
        (lambda body: body[::-1], "checksum"),
        (lambda body: body * 2, "more than"),
    ],
)
def test_a_broken_download_leaves_nothing(cli, server, spoil, words):
    server.claimed, server.body = max(len(server.body), len(spoil(server.body))), spoil(server.body)
    assert words in cli("weights get yolo-demo", fails=True).err
    assert not list(Path("cache").iterdir())


def test_without_a_network_the_message_gives_the_address_and_the_folder(cli, server):
    server.shutdown()
    server.server_close()
    err = cli("weights get yolo-demo", fails=True).err
    assert (
        f"get it from {server.entries['yolo-demo'].urls[0]} some other way and put it in {Path('cache').absolute()}"
        in err
    )
    Path("cache/yolo-demo.weights").write_bytes(b"<html>")
    assert "not the official file" in cli("weights get yolo-demo", fails=True).err


def test_the_catalogue_fits_the_stock_cfgs(cli):
    shared = set(catalogue.catalogue()) & set(stock_cfgs())
    assert len(shared) == 10
    for name in shared:
        with torch.device("meta"):
            assert darknet.parse_network_cfg(name).weights_size() == catalogue.catalogue()[name].size
    assert "did you mean yolov4-tiny" in cli("weights get yolo4-tiny", fails=True).err
