"""Find objects in pictures. A SOURCE is a picture, a folder, a glob pattern or a list; without one, paths are read
from stdin. One picture is drawn to predictions.jpg, several into predictions/. Under torchrun, the processes share
the pictures, and the first writes all results.

  darknet_cli detector test obj.data yolo-obj.cfg yolo-obj_best.weights photo.jpg -ext_output
  darknet_cli detector test obj.data yolo-obj.cfg yolo-obj_best.weights -out result.json < list.txt
"""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darknet.cli.arguments import Args, Parser, drawing_style
from darknet.cli.files import Files, sort_files
from darknet.common.sharding import Shard
from darknet.common.terminal import one_line
from darknet.formats.replacing import check_result_files

if TYPE_CHECKING:
    from darknet.detector import Detector
    from darknet.media.picture_stream import PictureStream


def add_arguments(parser: Parser, usage: str = "DATA CFG WEIGHTS [SOURCE ...]", default_score: float = 0.25) -> None:
    parser.files(usage)
    parser.threshold_flags(default_score)
    parser.flag("letter_box", "keep the picture's aspect and pad it")
    parser.flag("ext_output", "print each box's position too")
    parser.flag("out", "write the results as JSON", Path, metavar="FILE")
    parser.flag("csv", "write a table with a row for each object", Path, metavar="FILE")
    parser.flag("save_crops", "write each object as a picture, into crops/CLASS/ in the folder for drawn pictures")
    parser.drawing_flags()
    parser.flag("names", "the class names, one per line", Path, metavar="FILE")
    parser.flag("save_dir", "the folder for the drawn pictures", Path, metavar="DIR")
    parser.flag("dont_save", "draw no pictures")
    parser.flag("save_labels", "write a label file for each picture that has none, if anything is found in it")
    parser.overwrite_flag("label files, and pictures in -save_dir that are no drawings of ours")
    parser.model_flag("classify", "a classifier that names each box too")
    parser.detection_flags()


def run(args: Args) -> int:
    files = sort_files(args.files, "cfg", "data weights", more=True, whole_model=True)
    from darknet.cli.load_model import own_shard

    with own_shard() as shard:
        return _detect_all(args, files, shard)


def _writers(args: Args, stream: "PictureStream", detector: "Detector", has_data_names: bool) -> dict[str, Any]:
    from darknet.outputs import writers
    from darknet.outputs.label_writer import LabelWriter

    folder = args.save_dir or writers.DEFAULT_FOLDER
    writes_latest = not args.save_dir and (stream.single or not stream.listed)  # as predictions.jpg
    pictures = folder if args.save_dir or not stream.single else None, writes_latest, stream.listed
    wanted = {
        "labels": args.save_labels and LabelWriter(args.overwrite, None if has_data_names else detector.names),
        "json": args.out and writers.json_writer(args.out),
        "csv": args.csv and writers.csv_writer(args.csv, detector.task),
        "crops": args.save_crops and writers.CropFolder(folder / "crops", detector.names),
        "gallery": not args.dont_save and writers.Gallery(*pictures, args.overwrite, drawing_style(args)),
    }
    return {name: writer for name, writer in wanted.items() if writer}


def _print_places(args: Args, writers: dict[str, Any]) -> None:
    if gallery := writers.get("gallery"):
        line = (
            f"The drawn pictures are in {gallery.folder}"
            if gallery.folder
            else f"The drawn picture is {gallery.latest_path}"
        )
        print(line, file=sys.stderr)
    if (crops := writers.get("crops")) and crops.count:
        print(f"The {crops.count} crops are in {crops.folder}", file=sys.stderr)
    if labels := writers.get("labels"):
        print(f"Wrote {labels.written} label files, which are model-made; look them over", file=sys.stderr)
    if paths := [str(path) for path in (args.out, args.csv) if path]:
        print("The results are in", " and ".join(paths), file=sys.stderr)


def _detect_all(args: Args, files: Files, shard: Shard) -> int:
    from darknet.cli.load_model import open_detector, open_second_stage, thresholds_of
    from darknet.formats.data_folder import open_data
    from darknet.infer.class_choice import of_classes, wanted_classes
    from darknet.media.picture_stream import PictureStream
    from darknet.outputs.results import PictureResult, Totals, second_opinions
    from darknet.outputs.writers import CSV_COLUMNS, close_all

    stream = PictureStream(files.rest)
    data = open_data(files["data"]) if files.get("data") else None
    if args.out or args.csv:
        inputs = files.inputs(data, args.names, args.calibrate, *(args.classify or ()))
        check_result_files(args.out, "frame_id", args.csv, ",".join(CSV_COLUMNS), inputs, args.overwrite)
    detector = open_detector(args, files, data)
    classifier = open_second_stage(args) if args.classify else None
    wanted, thresholds = wanted_classes(args.classes, detector.names), thresholds_of(args, detector)
    numbers = None
    if data and args.save_labels:
        from darknet.data.validation_set import classes_in_set  # which would slow every start

        _, numbers = classes_in_set(data, detector.names)

    def detect(pixels: Any) -> tuple[Any, ...]:
        """All classes' objects, the classifier's opinions on the wanted ones, and the milliseconds."""
        start = time.perf_counter()
        found = detector.pipeline.detect([pixels], thresholds)[0].changed(names=detector.names)
        milliseconds = 1000 * (time.perf_counter() - start)
        return found, second_opinions(classifier, pixels, of_classes(found, wanted)) if classifier else [], milliseconds

    answers = stream.process(detect, detector.model.resize, shard, with_pixels=args.save_crops or not args.dont_save)
    if shard.rank > 0:
        list(answers)  # which sends them to the first process
        return 0
    writers = _writers(args, stream, detector, has_data_names=bool(args.save_labels and data and data.listed_names()))
    totals, done, is_whole = Totals(), 0, False
    try:
        for done, (picture, (found, opinions, milliseconds), pixels) in enumerate(answers, 1):
            shown = of_classes(found, wanted)
            labelled = shown if args.classes else found  # hidden classes are labelled too
            labelled = labelled.renumbered(numbers) if numbers else labelled
            result = PictureResult(done, shown, pixels, opinions, picture=picture, labelled=labelled)
            for writer in writers.values():
                writer.add(result)
            totals.add(shown)
            if not args.quiet:
                heading = f"{one_line(picture.name)}: Predicted in {milliseconds:f} milli-seconds."
                print(heading, *result.lines(args.ext_output), sep="\n", flush=True)
        is_whole = bool(done) or not stream.status
    finally:
        close_all(writers.values(), is_whole)  # an interrupted run keeps what it found
    if done > 1 or args.quiet:
        print(totals, file=sys.stderr)
    if done:
        _print_places(args, writers)
    return stream.status
