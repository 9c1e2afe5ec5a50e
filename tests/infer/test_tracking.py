"""Tracks and counts: first from boxes, and then through `Detector.track` and `detector demo`."""

import csv
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from browser_support import browser_page, needs_browser
from support import SHARED, needs_shared
from video_support import read_video, with_spots, write_spot_finder, write_video

import darknet
from darknet.infer import video
from darknet.infer.counting import LineCounter, ZoneCounter
from darknet.infer.detections import Detections
from darknet.infer.tracking import Tracker
from darknet.media.video_input import Frame

DEMO = "detector demo spots.cfg spots.weights -dont_show"


def boxes(*rows):
    """From rows of x, y, class and score, with boxes of 40 pixels in a picture of 400."""
    x, y, label, score = np.array(rows, np.float32).reshape(-1, 4).T
    xywh = np.column_stack([x, y, 0 * x + 40, 0 * x + 40]) / 400
    return Detections(
        xywh, label.astype(int), confidence=score, box_id=np.arange(len(x)), size=(400, 400), names=("car", "truck")
    )


def tracked(frames):
    """Each frame's tracks, with their classes."""
    tracker = Tracker(0.25, 25)
    results = [tracker.update(boxes(*rows), index / 25).confirmed() for index, rows in enumerate(frames)]
    return [dict(zip(found.tracker_id.tolist(), found.class_name.tolist(), strict=True)) for found in results]


def test_a_weak_box_continues_a_track_and_starts_none():
    frames = [[(100 + n, 100, 0, 0.9 if n < 5 else 0.15), (300, 300, 0, 0.15)] for n in range(10)]
    assert tracked(frames) == [{1: "car"}] * 10


def test_a_flash_gets_no_track_and_a_track_outlives_a_short_gap_only():
    car = [(100, 100, 0, 0.9)]
    frames = [[], car, car, [], [], *[car] * 3, *[[]] * 10, car, *[[]] * 40, *[car] * 3]
    assert [(index, *tracks) for index, tracks in enumerate(tracked(frames)) if tracks] == [(7, 1), (18, 1), (61, 2)]


def test_a_class_may_flicker_but_another_object_takes_over_no_track():
    car, truck, both = [(100, 100, 0, 0.9)], [(101, 100, 1, 0.8)], [(100, 100, 0, 0.9), (102, 100, 1, 0.5)]
    assert tracked([truck, car, both, both, both, truck, car])[1:] == [{1: "car"}] * 6
    assert tracked([car] * 5 + [[(115, 100, 1, 0.9)]] * 5)[-1] == {2: "truck"}


def counted(counter, path):
    for index, (x, y) in enumerate(path):
        counter.update(replace(boxes((x, y, 0, 0.9)), tracker_id=np.array([7])), index / 25)
    return {way: sum(counts.values()) for way, counts in counter.counts().items() if counts}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("line", "path", "expected"),
    [
        ([(200, 0), (200, 400)], [(150, 50), (250, 50)], {"right": 1}),
        ([(210, 0), (190, 400)], [(250, 50), (150, 50)], {"left": 1}),
        ([(0, 200), (400, 200)], [(50, 150), (50, 250)], {"down": 1}),
        ([(0, 150), (400, 250)], [(200, 250), (200, 150)], {"up": 1}),
        ([(200, 0), (200, 400)], [(150, 50), (250, 50), (150, 50)], {"right": 1, "left": 1}),
        ([(200, 0), (200, 400)], [(150, 50), *[(202, 50), (198, 50)] * 5, (250, 50)], {"right": 1}),
        ([(200, 0), (200, 400)], [(199, 50), (250, 50)], {"right": 1}),
        ([(200, 0), (200, 100)], [(150, 300), (250, 300)], {}),
        ([(200, 0), (200, 100)], [(150, 50), (150, 200), (250, 200), (250, 50)], {}),
    ],
    ids=["right", "left", "down", "up", "and back", "jitter", "born on it", "beyond its end", "around its end"],
)
def test_a_line_counts_by_the_direction_on_the_screen(line, path, expected, order):
    assert counted(LineCounter("a", np.array(line)[::order] / 400, (400, 400)), path) == expected


def test_a_zone_counts_an_object_once_however_often_it_enters():
    triangle = np.array([(0, 0), (200, 0), (0, 200)]) / 400
    assert counted(ZoneCounter("a", triangle), [(50, 50), (150, 150), (50, 50)]) == {"inside": 1, "total": 1}
    assert counted(ZoneCounter("a", triangle), [(50, 50), (150, 150)]) == {"total": 1}
    assert counted(ZoneCounter("a", triangle), [(150, 150)]) == {}


@needs_shared
@pytest.mark.parametrize(("sequence", "mota", "idf1"), [("TUD-Campus", 62, 70), ("TUD-Stadtmitte", 70, 75)])
def test_the_scores_on_mot(sequence, mota, idf1):
    from benchmarks.tracking import mot_scores

    scores = mot_scores(SHARED / "datasets/mot" / sequence)
    assert (scores["MOTA"] >= mota, scores["IDF1"] >= idf1) == (True, True), scores


@pytest.fixture
def clip():
    """A green spot goes right along the top, and a red one left along the bottom."""
    write_spot_finder()
    frames = [with_spots([(3 + n, 3)], [(20 - n, 12)]) for n in range(18)]
    write_video("clip.mp4", frames, np.arange(18) / 10)


@pytest.mark.usefixtures("clip")
def test_track_in_python():
    detector = darknet.Detector("spots.cfg", "spots.weights")
    results = [found for _, found in detector.track("clip.mp4")]
    assert len({pair for found in results for pair in zip(found.tracker_id, found.class_name, strict=True)}) == 2
    last = results[-1]
    assert [row["track_id"] for row in last.to_dicts()] == last.to_supervision().tracker_id.tolist()
    assert (len(last[:1].tracker_id), last == replace(last, tracker_id=None)) == (1, False)
    assert [found.class_name.tolist() for _, found in detector.track("clip.mp4", classes="red")] == [["red"]] * 18


@pytest.mark.usefixtures("clip")
def test_every_output_of_the_demo_has_the_same_tracks(cli):
    counting = "-line 48,0,48,64 -line 0.5,0,0.5,0.5 -zone 70,32,96,64"
    writing = "-jsonl o.jsonl -csv o.csv -mot o.txt -out_filename o.mp4 -save_crops"
    for _ in range(2):  # the second run replaces the results of the first, and keeps its crops
        result = cli(f"{DEMO} clip.mp4 {counting} {writing} -dontdraw_fps")
    assert result.out.splitlines()[-3:] == [
        "line 1: right 1 (1 green); left 1 (1 red)",
        "line 2: right 1 (1 green); left 0",
        "zone 1: in all 1 (1 red); at most 1 at once",
    ]
    records = [json.loads(line) for line in Path("o.jsonl").read_text().splitlines()]
    in_json = [(record["frame_id"], own["track_id"]) for record in records for own in record["objects"]]
    rows = list(csv.DictReader(Path("o.csv").read_text().splitlines()))
    mot = np.loadtxt("o.txt", delimiter=",")
    assert in_json == [(int(row["frame"]), int(row["track_id"])) for row in rows] == list(map(tuple, mot[:, :2]))
    assert (len(in_json), rows[-1]["seconds"], records[-1]["seconds"]) == (36, "1.7", 1.7)
    assert mot[0, 2:6].tolist() == pytest.approx([float(rows[0]["left"]), float(rows[0]["top"]), 24, 24], abs=0.01)
    assert records[-1]["counts"]["line 1"] == {"right": {"green": 1}, "left": {"red": 1}}
    assert sorted(path.parent.name for path in Path("predictions/crops").glob("*/clip_track*.jpg")) == [
        *["green"] * 2,
        *["red"] * 2,
    ]
    assert read_video("o.mp4")[1][0][60, 48, 1:].min() > 150  # the yellow line


@pytest.mark.usefixtures("clip")
def test_mistakes_in_the_tracking_flags(cli, monkeypatch):
    Path("gt.txt").write_text("1,1,399,182,121,229,1,-1,-1,-1\n")
    faults = {
        "-line 1,2,3": "X0,Y0,X1,Y1",
        "-line 1,2,1,2": "two different points",
        "-line 1,2,nan,4": "nan is not a number",
        "-zone 1,2,1,9": "neither a polygon",
        "-line 500,0,500,300": "would count nothing",
        "-mot gt.txt": "holds something else",
        "-csv gt.txt": "holds something else",
        "-csv o -mot o": "the same file",
    }
    for flags, message in faults.items():
        assert message in cli(f"{DEMO} clip.mp4 {flags}", fails=True).err
    assert "reaches outside the frame, which has 96 x 64" in cli(f"{DEMO} clip.mp4 -line 50,0,50,300").err
    monkeypatch.setitem(sys.modules, "supervision", None)
    cli(f"{DEMO} clip.mp4 -track")
    cli(f"{DEMO} clip.mp4 -csv plain.csv")
    assert Path("plain.csv").read_text().splitlines()[1].startswith("1,0.0,,,")


@needs_shared
def test_six_people_leave_the_shared_clip_to_the_right(cli):
    """The count is model-labelled, from every tenth frame."""
    model = SHARED / "models/yolo-fastest-1.1_body/yolo-fastest-1.1_body"
    video = SHARED / "video/one-by-one-person-detection.mp4"
    result = cli("detector demo -benchmark -line 600,0,600,432", f"{model}.cfg", f"{model}.weights", video)
    assert result.out.splitlines()[-1] == "line 1: right 6 (6 body); left 0"


@needs_browser
@pytest.mark.usefixtures("clip")
def test_the_written_clip_plays_in_a_browser(cli, tmp_path):
    cli(f"{DEMO} clip.mp4 -track -out_filename o.mp4")
    Path("o.html").write_text("<video src=o.mp4 muted autoplay></video>")
    with browser_page() as page:
        page.goto((tmp_path / "o.html").as_uri())
        page.wait_for_function("document.querySelector('video').ended")
        facts = page.eval_on_selector("video", "v => [v.videoWidth, v.getVideoPlaybackQuality().totalVideoFrames]")
    assert facts == [96, 18]


def crossings(step, rate, thresh=0.25, score=0.9):
    """One object goes from left to right, by `step` pixels a frame."""
    frames = [[], *([(x, 100, 0, score)] for x in range(20, 400, step)), []]
    results = [(Frame(None, index / rate, 1 / rate), boxes(*rows)) for index, rows in enumerate(frames)]
    line, numbers = LineCounter("a", np.array([(0.2, 0), (0.2, 1)]), (400, 400)), set()
    for frame, found in video.tracked(results, Tracker(thresh, rate)):
        line.update(found, frame.time)
        numbers.update(found.tracker_id.tolist())
    return line.counts()["right"], numbers


@pytest.mark.parametrize("rate", [0.2, 1, 5, 30, 240])
@pytest.mark.parametrize("step", [2, 25, 50, 110])
def test_an_object_is_counted_once_at_any_speed_and_frame_rate(step, rate):
    assert crossings(step, rate) == ({"car": 1}, {1})


@pytest.mark.parametrize(("thresh", "score"), [(0.01, 0.02), (0.05, 0.08), (0.1, 0.11), (0.9, 0.95)])
def test_whatever_passes_the_threshold_is_tracked(thresh, score):
    assert crossings(5, 25, thresh, score) == ({"car": 1}, {1})


def test_an_object_that_is_half_hidden_keeps_its_track():
    tracker, whole = Tracker(0.25, 25), boxes((100, 100, 0, 0.9))
    top_half = replace(whole, xywh=np.array([[100, 90, 40, 20]], "f") / 400)
    frames = [whole] * 9 + [top_half] * 9 + [whole] * 9
    assert [tracker.update(own, n / 25).confirmed().tracker_id.tolist() for n, own in enumerate(frames)] == [[1]] * 27


def test_an_object_that_jumps_across_a_zone_has_entered_it():
    strip = np.array([(190, 0), (210, 0), (210, 400), (190, 400)]) / 400
    assert counted(ZoneCounter("a", strip), [(150, 50), (250, 50)]) == {"total": 1}


def test_tracks_and_lines_outlast_a_change_of_resolution(cli):
    write_spot_finder()
    for part, scale in enumerate((1, 3)):
        cells = range(8 * part, 8 * part + 8)
        frames = [with_spots([(3 + n, 3)]).repeat(scale, 0).repeat(scale, 1) for n in cells]
        write_video(f"{part}.ts", frames, np.array(cells) / 10)
    Path("both.ts").write_bytes(Path("0.ts").read_bytes() + Path("1.ts").read_bytes())
    assert "line 1: right 1 (1 green)" in cli(f"{DEMO} both.ts -line 56,0,56,64 -csv o.csv").out
    assert {row["track_id"] for row in csv.DictReader(Path("o.csv").read_text().splitlines())} == {"1"}


@pytest.mark.parametrize(
    ("name", "codec"),
    [(f"o.{end}", "libx264") for end in ("mp4", "mkv", "ts")] + [("o.avi", "mpeg4"), ("o.avi", "mjpeg")],
)
@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_damaged_video_keeps_its_frame_numbers_and_says_so(cli, name, codec, is_damaged):
    write_spot_finder()
    noise = np.random.default_rng(0).integers(60, size=(100, 64, 96, 3), dtype=np.uint8)
    write_video(name, noise, np.arange(100) / 25, codec, gop=10)
    data = bytearray(Path(name).read_bytes())
    if is_damaged:
        data[len(data) * 4 // 10 : len(data) // 2] = bytes(len(data) // 2 - len(data) * 4 // 10)
    Path(name).write_bytes(data)
    said = cli(f"{DEMO} {name} -jsonl o.jsonl").err
    records = [json.loads(line) for line in Path("o.jsonl").read_text().splitlines()]
    assert ("damaged" in said, len(records) < 100, records[-1]["frame_id"]) == (is_damaged, is_damaged, 100)


@pytest.mark.parametrize(
    ("rate", "path"),
    [
        (25, [(20 + 2 * n, 40) if n % 3 else None for n in range(60)]),
        (10, [(20, 40), (70, 40), None, (170, 40), (220, 40)]),
        (25, [(76 + 6 * n, 40) for n in range(9)]),
        (1, [(40, 40)] * 5 + [(140, 70), (260, 80)]),
    ],
    ids=["flickering", "fast and missed once", "crossing at once", "standing, and then walking nearer"],
)
def test_a_hard_object_is_counted_once(rate, path):
    frames = [boxes(), *(boxes((own[0], 100, 0, 0.9)) if own else boxes() for own in path)]
    for found, own in zip(frames[1:], path, strict=True):
        found.xywh[:, 2:] = own[1] / 400 if own else 0
    results = [(Frame(None, index / rate, 1 / rate), found) for index, found in enumerate(frames)]
    line, numbers = LineCounter("a", np.array([(0.2, 0), (0.2, 1)]), (400, 400)), set()
    for frame, found in video.tracked(results, Tracker(0.25, rate), from_start=True):
        line.update(found, frame.time)
        numbers.update(found.tracker_id.tolist())
    assert (line.counts()["right"], numbers) == ({"car": 1}, {1})


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_transport_streams_padding_is_no_damage_and_a_lost_stretch_is(cli, is_cut):
    write_spot_finder()
    times = [index / 25 for index in range(120) if is_cut or index % 40 < 30]
    noise = np.random.default_rng(0).integers(60, size=(len(times), 64, 96, 3), dtype=np.uint8)
    write_video("o.ts", noise, times, gop=10, reorders=2, muxrate="2000000")
    data = Path("o.ts").read_bytes()
    Path("o.ts").write_bytes(data[: 188 * 2000] + data[188 * (2500 if is_cut else 2000) :])
    said = cli(f"{DEMO} o.ts -jsonl o.jsonl").err
    last = json.loads(Path("o.jsonl").read_text().splitlines()[-1])
    assert ("damaged" in said, last["frame_id"]) == (is_cut, len(times))
