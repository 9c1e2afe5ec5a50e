"""`detector label`, `-save_labels`, and each class's own threshold."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import SAMPLES, randomise
from task_support import DETECTORS, TASKS, draw_set
from video_support import with_spots, write_spot_finder, write_video

import darknet
from darknet.common.choices import LABEL_FORMATS
from darknet.data.box_set import read_box_set
from darknet.data.ranking import Evidence, ranked
from darknet.formats import model_labels
from darknet.formats.data_folder import open_data
from darknet.media.pictures import write_picture
from darknet.metrics.average_precision import Aim, _by_threshold, threshold_for
from darknet.toolbox.task_branches import with_task

pytestmark = pytest.mark.usefixtures("quiet")
MODEL = "spots.cfg spots.weights"


@pytest.fixture(autouse=True)
def _photos():
    write_spot_finder()
    for name, spots in {"green": ([(5, 5)], []), "both": ([(6, 6)], [(15, 10)]), "none": ([], [])}.items():
        write_picture(Path(f"photos/{name}.png"), with_spots(*spots))


def classes_by_picture(path):
    data = open_data(path, lambda _: set())
    names, samples = data.listed_names(), read_box_set(data, "train", None)
    return {one.picture.path.stem: sorted(names[label] for label in one.objects.class_id) for one in samples}


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_the_folder_is_data_and_a_picture_with_nothing_found_is_no_background(cli, format):
    shutil.copy("photos/both.png", "photos/copy.png")
    result = cli(f"detector label {MODEL} photos -out out -format {format}")
    assert (result.out.count(".png"), "none found" in result.out, "labels for 2" in result.err) == (3, True, True)
    assert sorted(path.name for path in Path("photos").iterdir()) == ["both.png", "copy.png", "green.png", "none.png"]
    if format == "labelstudio":  # whose predictions become labels only when someone submits them
        assert "submit each one" in cli("check out", fails=True).out
        tasks = [
            own | {"annotations": own["predictions"]} for own in json.loads(Path("out/annotations.json").read_text())
        ]
        Path("out/export.json").write_text(json.dumps([own for own in tasks if own["annotations"][0]["result"]]))
    assert classes_by_picture("out") == {"both": ["green", "red"], "green": ["green"]}
    assert "as a model wrote them" in "".join(darknet.check("out").warnings)


@pytest.mark.parametrize("format", ["yolo", "labelme", "cvat"])
def test_further_rounds_add_pictures_and_replace_nothing(cli, format):
    cli(f"detector label {MODEL} photos/green.png -out out -format {format} -classes green")
    (labels,) = (
        path for path in Path("out").iterdir() if path.stem in ("green", "annotations") and path.suffix != ".png"
    )
    labels.write_text(corrected := labels.read_text().replace("0.25", "0.26").replace("10.0", "11.0"))
    assert "as a model wrote them" not in "".join(darknet.check("out").warnings)
    write_picture(Path("more/green.png"), with_spots([], [(9, 9)]))
    cli(f"detector label {MODEL} photos more -out out -format {format} -classes red")
    assert labels.read_text() == corrected
    assert classes_by_picture("out") == {"green": ["green"], "both": ["red"], "green-2": ["red"]}
    assert "no new picture" in cli(f"detector label {MODEL} photos more -out out -format {format}").err
    assert "another format" in cli(f"detector label {MODEL} photos -out out -format coco", fails=True).err


def test_a_folder_is_labelled_in_place_and_an_empty_file_means_background():
    ranking = darknet.Detector("spots.cfg", "spots.weights").label("photos", "photos")
    assert (len(ranking.to_dicts()), len(list(Path("photos").glob("*.png")))) == (3, 3)
    assert "none" not in classes_by_picture(ranking)
    Path("photos/none.txt").touch()
    assert classes_by_picture(ranking)["none"] == []


@pytest.mark.parametrize("task", TASKS)
def test_the_labels_follow_the_models_task(build, task):
    draw_set(task, 2)
    shutil.rmtree("labels")
    plain = build(DETECTORS["anchor_free"])
    net = darknet.parse_network_cfg(with_task(plain.sections(), plain, task, 2, ()))
    randomise(net)
    detector = darknet.Detector(net, names=["bar"])
    for format in ("yolo", "labelme"):
        ranking = detector.label("images", format, format, thresh=1e-6, count=1)
        converted = darknet.convert_dataset(ranking, f"{format}-set", task=task)
        assert open_data(ranking).allows(task)
        assert converted.objects == {"train": [ranking.to_dicts()[0]["objects"]]}


@pytest.mark.parametrize(("hier", "name"), [(0.5, "cat"), (0.95, "animal")])
def test_hier_chooses_how_far_down_a_class_tree_the_labels_go(cli, build, hier, name):
    Path("a.tree").write_text("animal -1\nplant -1\ncat 0\ndog 0\n")
    Path("tree.names").write_text("animal\nplant\ncat\ndog\n")
    layers = "[convolutional] filters=9 size=1 activation=linear [region] classes=4 softmax=1 tree=a.tree"
    net = build(f"[net] width=1 height=1 channels=3 {layers}", "pjreddie")
    net.layers[0].weights.data.fill_(1e-6)
    net.layers[0].affine.biases.data.copy_(torch.tensor([1, 1, 1, 1, 4, 0.9, 0.1, 0.8, 0.2]).log())
    net.sections().write("tree.cfg")
    net.save_weights("tree.weights")
    cli(f"detector label tree.cfg tree.weights photos/green.png -out out -dialect pjreddie -hier {hier}")
    assert classes_by_picture("out") == {"green": [name]}


def test_doubt_disagreement_and_rarity_raise_a_picture_and_a_near_copy_sinks():
    def evidence(look, label=0, score=0.95, disagreement=0.0):
        return Evidence(np.array([label] * 2), np.array([score] * 2), np.array([disagreement] * 2), np.eye(20)[look])

    plain = [evidence(look) for look in range(10)]
    special = [evidence(10, score=0.5), evidence(11, disagreement=0.5), evidence(12, label=1), evidence(10, score=0.6)]
    order = [index for index, _ in ranked(plain + special)]
    assert (sorted(order[:3]), order[-1]) == ([10, 11, 12], 13)


def test_save_labels_declares_no_background_and_follows_the_folders_names(cli):
    Path("photos/classes.txt").write_text("fox\nred\n")
    said = cli(f"detect {MODEL} photos -save_labels -dont_save").err
    assert ("Wrote 2 label files" in said, "none.png" in said, Path("photos/none.txt").exists()) == (True, True, False)
    assert classes_by_picture("photos") == {"both": ["green", "red"], "green": ["green"]}
    assert Path("photos/classes.txt").read_text() == "fox\nred\ngreen\n"
    write_picture(Path("new/a.png"), with_spots([(6, 6)], [(15, 10)]))
    cli(f"detect {MODEL} new -save_labels -dont_save -classes red")
    assert classes_by_picture("new") == {"a": ["red"]}


def test_a_stored_record_of_model_made_labels_is_read():
    shutil.copy(SAMPLES / "model_labels-1.json", "photos/model_labels.json")
    Path("photos/green.txt").write_bytes(b"0 0.229167 0.343750 0.250000 0.375000\r\n")
    Path("photos/both.txt").write_text("1 .5 .5 .2 .2\n")
    assert model_labels.unchanged_files(Path("photos").glob("*.txt"), [Path("photos")]) == [Path("photos/green.txt")]
    assert len(open_data("photos", lambda _: set()).pictures("train")) == 2


def test_a_threshold_reaches_the_aim_and_gives_up_no_more_than_it_must():
    scores, hits = np.array([0.905, 0.805, 0.705, 0.605, 0.305, 0.205]), np.array([1, 1, 0, 1, 0, 1], bool)
    curves = _by_threshold(scores, hits, 5)
    kept = {
        aim: (scores > threshold_for(curves, aim)).sum()
        for aim in (Aim(), Aim(1), Aim(0.75), Aim(None, 0.6), Aim(0.7, 0.5))
    }
    assert list(kept.values()) == [6, 2, 4, 4, 4]
    assert threshold_for(curves, Aim(None, 0.9)) is threshold_for(curves, Aim(0.9, 0.6)) is None


def dimmed(pixels):
    return (pixels * 0.72).astype(np.uint8)  # which scores 0.6


@pytest.mark.parametrize("form", ["m.dkengine", "m.onnx", "nms.onnx"])
def test_stored_thresholds_count_in_every_way_of_detecting_unless_one_is_given(cli, form):
    write_picture(Path("dim.png"), picture := dimmed(with_spots([(5, 5)], [(15, 10)])))
    options = {"nms": True} if form == "nms.onnx" else {}
    darknet.Detector("spots.cfg", "spots.weights").export(form, thresholds={"green": 0.9, "red": 0.1}, **options)
    detector = darknet.Detector(form)
    write_video("clip.mkv", [picture] * 4, [0, 0.04, 0.08, 0.12])
    results = [detector.detect(picture), *detector.detect_many([picture])]
    results += [found for way in (detector.stream, detector.track) for _, found in way("clip.mkv")]
    assert {tuple(found.class_name) for found in results} == {("red",)}
    assert (len(detector.detect(picture, 0.25)), "green" in cli(f"detect {form} dim.png -thresh 0.25").out) == (2, True)
    assert "green" not in cli(f"detect {form} dim.png").out
    assert darknet.Detector(form).label("dim.png", "out").to_dicts()[0]["objects"] == 1
    if options:
        runtime = pytest.importorskip("onnxruntime").InferenceSession(form)
        x = picture[None, :, :, ::-1].transpose(0, 3, 1, 2) / np.float32(255)
        assert runtime.run(["count"], {"input": x})[0] == 1


def test_export_measures_the_thresholds_and_the_report_shows_them(cli):
    write_picture(Path("set/a.png"), with_spots([(5, 5)]) + dimmed(with_spots([(15, 10)], [(20, 3)])))
    Path("set/a.txt").write_text("0 0.229167 0.34375 0.25 0.375\n1 0.854167 0.21875 0.25 0.375\n")
    Path("set.data").write_text("valid = set\nnames = spots.names\n")
    out = cli(f"detector map set.data {MODEL} -precision 0.9 -report report -out scores.json").out
    green, red = json.loads(Path("scores.json").read_text())[0]["classes"]
    assert red["aimed_thresh"] < 0.6 < green["aimed_thresh"] == green["best_thresh"]
    assert "for precision 0.9" in out
    assert f"green<td>{green['aimed_thresh']}" in Path("report/report.html").read_text("utf-8")
    cli(f"export set.data {MODEL} -out m.dkengine -precision 0.9")
    assert sorted(darknet.Detector("m.dkengine").detect("set/a.png").class_name) == ["green", "red"]
    assert "need DATA" in cli(f"export {MODEL} -out m.dkengine -thresholds", fails=True).err
