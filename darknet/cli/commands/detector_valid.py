"""Write the detections on the `valid` list into the .data file's `results` folder: one JSON file with `eval = coco`,
else a VOC file for each class.

  darknet_cli detector valid coco.data yolov4.cfg yolov4.weights
"""

import sys

from darknet.cli.arguments import Args, Parser
from darknet.cli.commands.detector_map import add_evaluation_arguments
from darknet.cli.files import sort_files
from darknet.cli.targets import input_files, require_json_target, require_new


def add_arguments(parser: Parser) -> None:
    parser.flag("out", "in place of coco_results or comp4_det_test_", str, metavar="NAME")
    add_evaluation_arguments(parser)


def run(args: Args) -> None:
    files = sort_files(args.files, "data cfg", "weights", whole_model=True)
    from darknet.cli.load_model import open_detector
    from darknet.data.box_set import listed_pictures
    from darknet.formats.coco import CocoFile
    from darknet.formats.data_sets import open_data
    from darknet.formats.files import require_writable
    from darknet.formats.tree import read_class_map
    from darknet.metrics.submission import detect_all, voc_paths, write_coco, write_voc

    data = open_data(files["data"])
    if (kind := data.text("eval", "coco" if "annotations" in data else "voc").lower()) not in ("voc", "coco"):
        raise data.error("eval", f"eval = {kind} is not supported; use voc or coco")
    detector, folder = open_detector(args, files, data), data.folder("results", "results")
    require_writable(folder, "results folder")
    class_map = read_class_map(data.file("map"), len(detector.names)) if "map" in data else None
    names = [detector.names[index] for index in class_map] if class_map else detector.names
    pictures = listed_pictures(data, data.validation_key())
    results = detect_all(detector, pictures, class_map)
    inputs = input_files(args, files, data)
    if kind == "coco":
        truth = CocoFile(data.file("annotations"), names) if "annotations" in data else None
        path = folder / f"{(args.out or 'coco_results').removesuffix('.json')}.json"
        require_new(path, *inputs)
        require_json_target(path, "image_id")
        write_coco(path, pictures, results, len(names), truth)
    else:
        paths = voc_paths(folder, args.out or "comp4_det_test_", names)
        for path in paths:
            require_new(path, *inputs)
        write_voc(paths, pictures, results)
    print(f"The results are in {folder}", file=sys.stderr)
