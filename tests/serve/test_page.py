"""The server's page, in a browser."""

import itertools
from pathlib import Path

import cv2
import pytest
from browser_support import browser_page, needs_browser
from PIL import Image
from video_support import with_spots

pytestmark = needs_browser
PIXELS = with_spots([(0, 0)], [(12, 8)])
PLACES = "all => all.map(own => own.getBoundingClientRect().toJSON())"
DROP = """bytes => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
  document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
COLOUR_AT_BOX = """() => {
  const image = document.querySelector("#picture img"), outer = image.getBoundingClientRect();
  const box = document.querySelector(".box").getBoundingClientRect(), scale = image.naturalWidth / outer.width;
  const context = new OffscreenCanvas(999, 999).getContext("2d");
  context.drawImage(image, 0, 0);
  const x = (box.x + box.width / 2 - outer.x) * scale, y = (box.y + box.height / 2 - outer.y) * scale;
  return [...context.getImageData(x, y, 1, 1).data];
}"""


@pytest.fixture(scope="module")
def browser():
    with browser_page() as first:
        yield first.context.browser


@pytest.fixture
def page(browser):
    """As wide as a phone."""
    cv2.imwrite("spots.png", PIXELS)
    with browser.new_page(viewport={"width": 390, "height": 800}) as own:
        yield own


def choose(page, name, expected):
    page.set_input_files("#file", name)
    page.get_by_text(expected).wait_for()


def test_a_dropped_picture_gets_its_objects_and_nothing_comes_from_elsewhere(page, serve):
    origin, requested = f"http://127.0.0.1:{serve()}/", []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(origin)
    page.evaluate(DROP, list(Path("spots.png").read_bytes()))
    page.get_by_text("dropped.png: 2 found").wait_for()
    assert page.inner_text("tbody tr").split() == ["<b>green</b>", "100%", "-10", "-10", "14", "14"]
    assert all(url.startswith((origin, "data:")) for url in requested)


def test_the_threshold_and_choosing_the_same_file_again(page, serve):
    page.goto(f"http://127.0.0.1:{serve()}/")
    choose(page, "spots.png", "2 found")
    assert (page.input_value("#thresh"), page.input_value("#file")) == ("0.25", "")  # so any choice is a change
    cv2.imwrite("spots.png", with_spots([(5, 5)]))
    choose(page, "spots.png", "1 found")
    page.fill("#thresh", "1")
    page.get_by_text("0 found").wait_for()
    assert page.locator(".box").count() == 0


def test_the_key_field_appears_once_the_server_wants_a_key(page, serve):
    page.route("**/health", lambda route: route.fulfill(json={"needs_api_key": False}))  # as before a restart
    page.goto(f"http://127.0.0.1:{serve(api_key='sesame')}/")
    assert not page.is_visible("#key")
    choose(page, "spots.png", "needs an API key")
    for key, expected in (("open", "key is wrong"), ("sesame", "2 found")):
        page.fill("#key", key)
        page.press("#key", "Enter")
        page.get_by_text(expected).wait_for()


def test_on_a_phone_the_labels_are_legible_whole_and_apart(page, serve, detector):
    detector.names = ["a very long name of a class, with many words", "red"]
    crowd = with_spots([(0, 0), (23, 0), (23, 15)], [(x, 8) for x in range(2, 22, 3)])
    cv2.imwrite("large.png", crowd.repeat(10, 0).repeat(10, 1))
    page.goto(f"http://127.0.0.1:{serve()}/")
    choose(page, "large.png", "10 found")
    (image,), labels = (page.eval_on_selector_all(own, PLACES) for own in ("#picture img", ".label"))
    assert (len(labels), page.evaluate("document.documentElement.scrollWidth")) == (10, 390)
    for own in labels:
        assert own["height"] >= 14
        assert image["left"] <= own["left"] < own["right"] <= image["right"] + 1
        assert image["top"] <= own["top"] < own["bottom"] <= image["bottom"] + 1
    for a, b in itertools.combinations(labels, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


@pytest.mark.parametrize("name", ["turned.webp", "turned.jpg", "plain.tiff"])
def test_the_box_lies_on_its_object_in_any_format(page, serve, name):
    image, exif = Image.fromarray(with_spots([(6, 5)]).repeat(3, 0).repeat(3, 1)), Image.Exif()
    exif[274] = 6
    if "turned" in name:
        image.transpose(Image.Transpose.ROTATE_90).save(name, exif=exif, lossless=True, quality=100)
    else:
        image.save(name, compression="tiff_lzw")
    page.goto(f"http://127.0.0.1:{serve()}/")
    choose(page, name, "1 found")
    assert page.evaluate(COLOUR_AT_BOX)[1] > 200
    assert page.eval_on_selector("#picture img", "own => [own.naturalWidth, own.naturalHeight]") == [288, 192]


def test_errors_are_in_plain_words_and_a_stalled_request_ends(page, serve):
    page.clock.install()
    page.goto(f"http://127.0.0.1:{serve()}/")
    Path("notes.png").write_text("no picture")
    choose(page, "notes.png", "This file cannot be read as a picture")
    Path("huge.png").write_bytes(bytes(200_000))
    choose(page, "huge.png", "This picture is too large")
    page.route("**/detect", lambda route: None)
    choose(page, "spots.png", "Detecting")
    page.clock.fast_forward(31_000)
    page.get_by_text("has not answered in 30 seconds").wait_for()
    assert page.is_hidden("#picture")
