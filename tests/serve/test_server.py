"""`darknet_cli serve`, over real connections."""

import http.client
import json
import signal
import socket
import struct
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import MagicMock

import cv2
import numpy as np
import pytest
from serve_support import next_port, running, wait_until
from video_support import with_spots

PIXELS = with_spots([(0, 0)], [(12, 8)])
PICTURE = cv2.imencode(".png", PIXELS)[1].tobytes()
DEEPSTACK = "/v1/vision/detection"
FORM = {"Content-Type": "multipart/form-data; boundary=edge"}


def form(image=PICTURE, **fields):
    parts = [f'name="{name}"\r\n\r\n{value}'.encode() for name, value in fields.items()]
    parts += [b'name="image"; filename="image"\r\n\r\n' + image] if image else []
    return b"".join(b"--edge\r\nContent-Disposition: form-data; " + part + b"\r\n" for part in parts) + b"--edge--\r\n"


def ask(port, path, body=None, headers=None):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        return response.status, json.load(response)


def claiming(width, height):
    """A PNG whose header states this size."""
    header = b"IHDR" + struct.pack(">II", width, height) + PICTURE[24:29]
    return PICTURE[:12] + header + struct.pack(">I", zlib.crc32(header)) + PICTURE[33:]


def test_both_routes_give_what_detect_gives(serve, detector):
    port, rows = serve(), detector.detect(PIXELS).to_dicts()
    expected = 200, {"width": 96, "height": 64, "objects": rows}
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: ask(port, "/detect", PICTURE), range(24))) == [expected] * 24
    assert ask(port, "/detect", form(), FORM) == expected
    assert [row["class_id"] for row in ask(port, "/detect?classes=1", PICTURE)[1]["objects"]] == [1]
    status, answer = ask(port, DEEPSTACK, form(api_key=""), FORM)
    assert (status, answer["success"]) == (200, True)
    assert [list(own.values()) for own in answer["predictions"]] == [
        ["<b>green</b>", rows[0]["confidence"], 0, 0, 14, 14],
        ["r\udce9d", rows[1]["confidence"], 38, 22, 62, 46],
    ]
    assert list(answer["predictions"][0]) == ["label", "confidence", "x_min", "y_min", "x_max", "y_max"]
    assert ask(port, DEEPSTACK, form(min_confidence=0.9999), FORM)[1]["predictions"] == []


def test_each_fault_gets_its_status_and_its_cause(serve):
    Path("here.png").write_bytes(PICTURE)
    faults = [
        ("/detect", b"", {}, 400, "no picture"),
        ("/detect", b"here.png", {}, 400, "not a picture"),
        ("/detect", PICTURE[:60], {}, 400, "cannot decode"),
        ("/detect", bytes(100_001), {}, 413, "100,000 bytes"),
        ("/detect", iter([bytes(60_000)] * 2), {}, 413, "100,000 bytes"),
        ("/detect", claiming(2000, 2000), {}, 413, "1,000,000 pixels"),
        ("/detect", claiming(2**30, 2**30), {}, 413, "1,000,000 pixels"),
        ("/detect?thresh=25", PICTURE, {}, 400, "thresh is a fraction"),
        ("/detect?nms=nan", PICTURE, {}, 400, "nms is a fraction"),
        ("/detect?classes=cat", PICTURE, {}, 400, "no class cat"),
        (DEEPSTACK, form(None, image_url="here.png"), FORM, 400, "no picture"),
        (DEEPSTACK, form()[:-200], FORM, 400, "picture"),
        (DEEPSTACK, b"nonsense", FORM, 400, "multipart"),
        (DEEPSTACK, form(), {"Content-Type": "multipart/form-data"}, 400, "boundary"),
        (DEEPSTACK, form(min_confidence="high"), FORM, 400, "min_confidence"),
        (DEEPSTACK, None, {}, 405, "Method"),
        ("/spots.cfg", None, {}, 404, "Not Found"),
    ]
    port = serve()
    for path, body, headers, status, cause in faults:
        got, answer = ask(port, path, body, headers)
        assert (got, answer["success"], cause in answer["error"]) == (status, False, True), answer
    assert ask(port, "/health") == (200, {"status": "ok", "waiting": 0, "needs_api_key": False})


def test_no_damage_to_a_request_gives_a_500(serve):
    port, rng, statuses = serve(), np.random.default_rng(0), set()
    for suffix in (".png", ".jpg", ".webp", ".bmp", ".tif") * 30:
        body = np.frombuffer(form(cv2.imencode(suffix, PIXELS)[1].tobytes()), np.uint8).copy()
        body[rng.integers(min(len(body), 250), size=2)] = rng.integers(256, size=2)
        statuses.add(ask(port, DEEPSTACK, body.tobytes(), FORM)[0])
    for shape in ((1, 1), (1, 30_000), (30_000, 1, 4)):
        assert ask(port, "/detect", cv2.imencode(".png", np.zeros(shape, np.uint16))[1].tobytes())[0] == 200
    assert {200, 400} <= statuses <= {200, 400, 413}


def test_the_api_key(serve):
    port = serve(api_key="sesame")
    assert [ask(port, DEEPSTACK, form(api_key=key), FORM)[0] for key in ("", "sésame", "sesame")] == [401, 401, 200]
    assert [ask(port, "/detect", PICTURE, {"Authorization": f"Bearer {key}"})[0] for key in ("x", "sesame")] == [
        401,
        200,
    ]
    assert ask(port, "/health")[1]["needs_api_key"]


def test_a_full_server_says_so_at_once_and_recovers(serve, detector, monkeypatch):
    port, release, detect = serve(waiting=2), threading.Event(), detector.pipeline.detect
    monkeypatch.setattr(detector.pipeline, "detect", lambda *given: release.wait(60) and detect(*given))
    with ThreadPoolExecutor(2) as pool:
        held = [pool.submit(ask, port, "/detect", PICTURE) for _ in range(2)]
        wait_until(lambda: ask(port, "/health")[1]["waiting"] == 2)
        status, answer = ask(port, "/detect", PICTURE)
        release.set()
    assert (status, "busy" in answer["error"], [own.result()[0] for own in held]) == (503, True, [200, 200])
    assert ask(port, "/detect", PICTURE)[0] == 200


def begin_request(port):
    client = socket.create_connection(("127.0.0.1", port), timeout=60)
    client.sendall(
        b"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(PICTURE) + PICTURE[:9]
    )
    return client


def test_a_request_that_never_ends_gives_up_its_place(serve, monkeypatch):
    monkeypatch.setattr("darknet.serve.uploads._UPLOAD_SECONDS", 0.2)
    port = serve(waiting=1)
    with begin_request(port) as client:
        assert client.recv(12) == b"HTTP/1.1 408"
    begin_request(port).close()
    assert wait_until(lambda: ask(port, "/detect", PICTURE)[0] == 200)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("model", ["m.dkengine", "m.onnx"])
def test_sigterm_finishes_the_request_in_hand(cli, detector, model):
    cli(f"export spots.cfg spots.weights -out {model}")
    with running(f"serve {model} -port 0 -classes red") as process:
        port = next_port(process)
        with begin_request(port) as client:
            ask(port, "/health")  # by whose answer the server has begun on the earlier request
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: not accepts(port))
            client.sendall(PICTURE[9:])
            answer = json.loads(client.makefile("rb").read().partition(b"\r\n\r\n")[2])
        assert ([row["class_name"] for row in answer["objects"]], process.wait(), process.stderr.read()) == (
            ["red"],
            0,
            "",
        )


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize(("flags", "warns"), [("", True), ("-api_key k", False)])
def test_an_open_server_without_a_key_is_warned_of(cli, detector, monkeypatch, flags, warns):
    """The socket stays on loopback, and the server is stopped where it would start."""

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("darknet.serve.listener.ipaddress.IPv4Address.is_loopback", False)
    monkeypatch.setattr("darknet.serve.server.serving", interrupt)
    assert ("set -api_key" in cli(f"serve spots.cfg spots.weights -port 0 {flags}", fails=True).err) == warns


@pytest.mark.parametrize("path", ["/", "/health", "/detect"])
def test_a_foreign_host_or_origin_gets_nothing(serve, path):
    port, body = serve(names=["proxy.test"]), PICTURE if path == "/detect" else None
    foreign = ["site.test", "127.0.0.1.site.test", "localhost.site.test:80"]
    for headers in (
        *({"Host": name} for name in foreign),
        *({key: f"http://{name}"} for name in foreign for key in ("Origin", "Referer")),
        {"Origin": "null"},
    ):
        assert ask(port, path, body, headers)[0] == 403, headers
    for name in ("localhost", f"[::1]:{port}", "proxy.test:443"):
        assert ask(port, "/detect", PICTURE, {"Host": name, "Origin": f"https://{name}"})[0] == 200


@pytest.mark.parametrize("sent", [b"", b"POST /detect HTTP/1.1\r\nHo"])
def test_an_idle_connection_is_closed(serve, monkeypatch, sent):
    monkeypatch.setattr("darknet.serve.listener._IDLE_SECONDS", 0.2)
    with socket.create_connection(("127.0.0.1", serve()), timeout=60) as client:
        client.sendall(sent)
        assert client.recv(1) == b""


def test_stalled_requests_without_the_key_shut_no_one_out(serve):
    port = serve(api_key="sesame", waiting=2)
    start = f"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\nContent-Type: {FORM['Content-Type']}"
    with ExitStack() as stack:
        for _ in range(6):
            stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(f"{start}\r\n\r\n".encode())
        ask(port, "/health")
        assert ask(port, DEEPSTACK, form(api_key="sesame"), FORM)[0] == 200


def test_frigate_gets_at_most_20_objects_in_cocos_spellings(serve, detector):
    detector.names = ["tvmonitor", "sofa", "motorbike", "aeroplane", "pottedplant", "diningtable"]
    crowd = cv2.imencode(".png", with_spots([(x, y) for x in range(1, 24, 4) for y in range(1, 16, 4)]))[1].tobytes()
    port = serve()
    for path, fields, count in ((DEEPSTACK, {}, 20), ("/v1/vision/custom/x", {"min_confidence": 0.4}, 24)):
        assert [own["label"] for own in ask(port, path, form(crowd, **fields), FORM)[1]["predictions"]] == [
            "tv"
        ] * count


def test_the_server_warms_up_until_a_cuda_graph_would_be_captured(cli, detector, monkeypatch):
    calls = []
    monkeypatch.setattr(type(detector.pipeline), "detect", lambda _, pictures, thresholds: calls.append(thresholds))
    monkeypatch.setattr("darknet.serve.server.serving", MagicMock(side_effect=KeyboardInterrupt))
    cli("serve spots.cfg spots.weights -port 0 -thresh 0.4", fails=True)
    assert [own.score for own in calls] == [0.4] * 3


def test_a_form_that_is_arriving_outlasts_a_flood_of_keyless_ones(serve, monkeypatch):
    monkeypatch.setattr("darknet.serve.uploads._SILENT_SECONDS", 60)
    port, body = serve(api_key="sesame", waiting=2), form(api_key="sesame")
    start = f"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\nContent-Type: "
    with ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60)) for _ in range(6)]
        for client in clients:
            client.sendall(f"{start}{FORM['Content-Type']}\r\n\r\n".encode() + body[:-30] * (client is clients[0]))
            ask(port, "/health")
        clients[0].sendall(body[-30:])
        assert clients[0].recv(12) == b"HTTP/1.1 200"


def test_each_classs_own_threshold_counts_unless_a_request_gives_one(serve):
    port = serve(by_class=(1.0, 0.25))
    answers = (ask(port, path, PICTURE)[1]["objects"] for path in ("/detect", "/detect?thresh=0.25"))
    assert [[row["class_id"] for row in rows] for rows in answers] == [[1], [0, 1]]
