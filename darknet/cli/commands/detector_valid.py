"""Write the detections on the `valid` list into the .data file's `results` folder: one JSON file with `eval = coco`,
else a VOC file for each class.

  darknet_cli detector valid coco.data yolov4.cfg yolov4.weights
"""

import sys

from darknet.cli.arguments import Args, Parser
from darknet.cli.commands.detector_map import add_evaluation_arguments
from darknet.cli.files import sort_files
from darknet.cli.targets import input_files
from darknet.formats.replacing import check_output, json_results, results

_VOC_RESULTS = results("results", r"[^\n]+( -?\d+\.\d+){5}\r?\n")


def add_arguments(parser: Parser) -> None:
    parser.flag("out", "in place of coco_results or comp4_det_test_", str, metavar="NAME")
    add_evaluation_arguments(parser)


def run(args: Args) -> None:
    files = sort_files(args.files, "data cfg", "weights", whole_model=True)
    from darknet.cli.load_model import open_for_scoring
    from darknet.data.box_set import classes_in_set, listed_pictures
    from darknet.formats.coco import CocoFile
    from darknet.formats.data_sets import open_data
    from darknet.formats.output_file import require_writable
    from darknet.formats.tree import read_class_map
    from darknet.infer.class_choice import in_other_classes
    from darknet.metrics.submission import detect_all, voc_paths, write_coco, write_voc

    data = open_data(files["data"])
    if (kind := data.text("eval", "coco" if "annotations" in data else "voc").lower()) not in ("voc", "coco"):
        raise data.error("eval", f"eval = {kind} is not supported; use voc or coco")
    detector, folder = open_for_scoring(args, files, data), data.folder("results", "results")
    require_writable(folder, "results folder")
    class_map = read_class_map(data.file("map"), len(detector.names)) if "map" in data else None
    names = [detector.names[index] for index in class_map] if class_map else detector.names
    numbers = None
    if class_map is None:
        names, numbers = classes_in_set(data, names)
    pictures = listed_pictures(data, data.validation_key())
    found = detect_all(detector.pipeline, pictures, class_map)
    if numbers:
        found = ((index, in_other_classes(own, numbers, names)) for index, own in found)
    inputs = input_files(args, files, data)
    if kind == "coco":
        truth = CocoFile(data.file("annotations"), names) if "annotations" in data else None
        path = folder / f"{(args.out or 'coco_results').removesuffix('.json')}.json"
        check_output(path, json_results("image_id"), inputs)
        write_coco(path, pictures, found, len(names), truth)
    else:
        paths = voc_paths(folder, args.out or "comp4_det_test_", names)
        for path in paths:
            check_output(path, _VOC_RESULTS, inputs)
        write_voc(paths, pictures, found)
    print(f"The results are in {folder}", file=sys.stderr)
