"""Find objects in pictures. A SOURCE is a picture, a folder, a glob pattern or a list; without one, paths are read
from stdin. One picture is drawn to predictions.jpg, several into predictions/. Under torchrun, the processes share
the pictures, and the first writes all results.

  darknet_cli detector test obj.data yolo-obj.cfg yolo-obj_best.weights photo.jpg -ext_output
  darknet_cli detector test obj.data yolo-obj.cfg yolo-obj_best.weights -out result.json < list.txt
"""

import json
import sys
import time
from pathlib import Path

from darknet.cli.arguments import Args, Parser
from darknet.cli.files import Files, sort_files
from darknet.cli.sharding import own_shard
from darknet.cli.targets import check_result_files, input_files
from darknet.common.errors import warn_of_each
from darknet.common.sharding import Shard
from darknet.common.terminal import one_line
from darknet.formats.paths import DistinctStems


def add_arguments(parser: Parser, usage: str = "DATA CFG WEIGHTS [SOURCE ...]", usual_score: float = 0.25) -> None:
    parser.files(usage)
    parser.threshold_flags(usual_score)
    parser.flag("letter_box", "keep the picture's aspect and pad it")
    parser.flag("ext_output", "print each box's position too")
    parser.flag("out", "write the results as JSON", Path, metavar="FILE")
    parser.flag("csv", "write a table with a row for each object", Path, metavar="FILE")
    parser.flag("save_crops", "write each object as a picture, into crops/CLASS/ in the folder for drawn pictures")
    parser.drawing_flags()
    parser.flag("names", "the class names, one per line", Path, metavar="FILE")
    parser.flag("save_dir", "the folder for the drawn pictures", Path, metavar="DIR")
    parser.flag("dont_save", "draw no pictures")
    parser.flag("save_labels", "write a label file for each picture that has none")
    parser.overwrite_flag("label files, and pictures in -save_dir that are no drawings of ours")
    parser.model_flag("classify", "a classifier that names each box too")
    parser.detection_flags()


def run(args: Args) -> int:
    files = sort_files(args.files, "cfg", "data weights", more=True, whole_model=True)
    with own_shard(args) as shard:
        return _detect_all(args, files, shard)


def _detect_all(args: Args, files: Files, shard: Shard) -> int:
    from darknet.cli import detection_output as output
    from darknet.cli.crops import CropFolder
    from darknet.cli.load_model import open_detector, open_second_stage, thresholds_of
    from darknet.cli.picture_stream import PictureStream
    from darknet.formats.csv_table import csv_text
    from darknet.formats.data_sets import open_data
    from darknet.infer.class_choice import in_other_classes, of_classes
    from darknet.infer.detections import Detections
    from darknet.media.pictures import Pixels

    stream = PictureStream(files.rest)
    data = open_data(files["data"]) if files.get("data") else None
    if args.out or args.csv:
        header, inputs = ",".join(output.CSV_COLUMNS), input_files(args, files, data)
        check_result_files(args.out, "frame_id", args.csv, header, inputs, args.overwrite)
    detector = open_detector(args, files, data)
    classifier = open_second_stage(args) if args.classify else None
    wanted = output.wanted_classes(args.classes, detector.names)
    thresholds = thresholds_of(args, detector)
    set_names, numbers = detector.names, None
    if data and args.save_labels:
        from darknet.data.box_set import classes_in_set  # which would slow every start

        set_names, numbers = classes_in_set(data, detector.names)

    def detect(pixels: Pixels) -> tuple[Detections, list[output.Opinion], float]:
        """All classes' objects, the classifier's opinions on the wanted ones, and the milliseconds."""
        start = time.perf_counter()
        found = detector.detect(pixels, thresholds.score, nms=thresholds.overlap, hier_thresh=thresholds.hierarchy)
        milliseconds = 1000 * (time.perf_counter() - start)
        second = output.second_opinions(classifier, pixels, of_classes(found, wanted)) if classifier else []
        return found, second, milliseconds

    answers = stream.process(detect, detector.model.resize, shard, with_pixels=args.save_crops or not args.dont_save)
    if shard.rank > 0:
        list(answers)  # which sends them to the first process
        return 0
    folder = args.save_dir or (None if stream.single else output.DEFAULT_FOLDER)
    writes_latest = not args.save_dir and (stream.single or not stream.listed)  # as predictions.jpg
    gallery = output.Gallery(folder, writes_latest, stream.listed, args.overwrite)
    crops = CropFolder((args.save_dir or output.DEFAULT_FOLDER) / "crops", detector.names)
    crop_stems = DistinctStems()
    labels = output.LabelWriter(args.overwrite)
    records, rows, done, totals = [], [], 0, output.Totals()
    try:
        for frame, (picture, (found, second, milliseconds), pixels) in enumerate(answers, 1):
            heading = f"{one_line(picture.name)}: Predicted in {milliseconds:f} milli-seconds."
            labelled = of_classes(found, wanted) if args.classes else found  # hidden classes are labelled too
            labelled = in_other_classes(labelled, numbers, set_names) if numbers else labelled
            if args.save_labels:
                labels.add(picture, labelled)
            found, done = of_classes(found, wanted), frame
            if args.out:
                records.append(output.json_record(frame, picture.name, found, detector.names, second))
            if args.csv:
                rows += output.csv_rows(picture.name, found)
            if args.save_crops and pixels is not None:
                crops.add(crop_stems.take(picture.path.stem), pixels, found)
            if not args.dont_save and pixels is not None:
                gallery.add(picture, output.drawn(args, pixels, found, second))
            lines = output.detection_lines(found, detector.names, args.ext_output, second)
            totals.add(found)
            if not args.quiet:
                print(heading, *lines, sep="\n", flush=True)
    finally:
        kept = [f"{path}: kept this label file; pass -overwrite to replace it" for path in labels.kept]
        warn_of_each("label files are kept", kept)
        ending = sys.exc_info()[1]
        if done or not (ending or stream.status):  # an interrupted run keeps what it found
            if args.out:
                output.write_results(args.out, json.dumps(records, indent=1) + "\n", is_whole=not ending)
            if args.csv:
                output.write_results(args.csv, csv_text([output.CSV_COLUMNS, *rows]), is_whole=not ending)

    if done > 1 or args.quiet:
        print(totals, file=sys.stderr)
    places = {
        "The drawn pictures are in": folder if done and not args.dont_save else None,
        "The drawn picture is": None if folder else gallery.latest_path,
        f"The {crops.count} crops are in": crops.folder if crops.count else None,
        "The results are in": " and ".join(str(path) for path in (args.out, args.csv) if path and done),
    }
    for what, place in places.items():
        if place:
            print(what, place, file=sys.stderr)
    return stream.status
