"""Find objects in pictures. A SOURCE is a picture, a folder, a glob pattern or a list; without one, paths are read
from stdin. One picture is drawn to predictions.jpg, several into predictions/. Under torchrun, the processes share
the pictures, and the first writes all results.

  darknet_cli detector test obj.data yolo-obj.cfg yolo-obj_best.weights photo.jpg -ext_output
  darknet_cli detector test obj.data yolo-obj.cfg yolo-obj_best.weights -out result.json < list.txt
"""

import sys
import time
from pathlib import Path

from darknet.cli.arguments import FRACTION, Args, Parser
from darknet.cli.files import Files, sort_files
from darknet.cli.sharding import own_shard
from darknet.cli.targets import input_files, require_csv_target, require_json_target, require_new
from darknet.common.errors import DarknetError, warn_of_each
from darknet.common.sharding import Shard
from darknet.formats.files import name_for_partial


def add_arguments(parser: Parser, usage: str = "DATA CFG WEIGHTS [SOURCE ...]") -> None:
    parser.files(usage)
    parser.flag("thresh", "the lowest score that counts", FRACTION, 0.25)
    parser.flag("nms", "the overlap above which the weaker box goes", FRACTION, 0.45)
    parser.flag("hier", "how sure a step down a class tree must be", FRACTION, 0.5)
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
    parser.flag("overwrite", "let -save_labels replace label files")
    parser.model_flag("classify", "a classifier that names each box too")
    parser.detection_flags()


def run(args: Args) -> int:
    files = sort_files(args.files, "cfg", "data weights", more=True, whole_model=True)
    with own_shard(args) as shard:
        return _detect_all(args, files, shard)


def _check_result_files(args: Args, inputs: list[Path], csv_columns: tuple[str, ...]) -> None:
    """Raises DarknetError if -out or -csv would replace an input, each other, or a file of another kind."""
    if args.out:
        require_new(args.out, *inputs)
        require_json_target(args.out)
    if args.csv:
        require_new(args.csv, *inputs)
        require_csv_target(args.csv, csv_columns)
        if args.out and args.out.resolve() == args.csv.resolve():
            raise DarknetError("-out and -csv name the same file", args.csv)


def _detect_all(args: Args, files: Files, shard: Shard) -> int:
    from darknet.cli import detection_output as output
    from darknet.cli.crops import CropFolder
    from darknet.cli.load_model import open_detector, open_second_stage
    from darknet.cli.picture_stream import PictureStream
    from darknet.formats.csv_table import write_csv
    from darknet.formats.data_sets import open_data
    from darknet.infer.class_choice import of_classes
    from darknet.infer.detections import Detections
    from darknet.media.pictures import Pixels

    stream = PictureStream(files.rest)
    data = open_data(files["data"]) if files.get("data") else None
    if args.out or args.csv:
        _check_result_files(args, input_files(args, files, data), output.CSV_COLUMNS)
    detector = open_detector(args, files, data)
    classifier = open_second_stage(args) if args.classify else None
    wanted = output.wanted_classes(args.classes, detector.names)

    def detect(pixels: Pixels) -> tuple[Detections, list[output.Opinion], float]:
        """All classes' objects, the classifier's opinions on the wanted ones, and the milliseconds."""
        start = time.perf_counter()
        found = detector.detect(pixels, args.thresh, nms=args.nms, hier_thresh=args.hier)
        milliseconds = 1000 * (time.perf_counter() - start)
        second = output.second_opinions(classifier, pixels, of_classes(found, wanted)) if classifier else []
        return found, second, milliseconds

    results = stream.process(detect, detector.model.resize, shard, with_pixels=args.save_crops or not args.dont_save)
    if shard.rank > 0:
        list(results)  # which sends them to the first process
        return 0
    folder = args.save_dir or (None if stream.single else Path("predictions"))
    writes_latest = not args.save_dir and (stream.single or not stream.listed)  # as predictions.jpg
    gallery = output.Gallery(folder, writes_latest, stream.listed)
    crops = CropFolder((args.save_dir or Path("predictions")) / "crops", detector.names)
    records, rows, kept, done = [], [], [], 0
    try:
        for frame, (picture, (found, second, milliseconds), pixels) in enumerate(results, 1):
            heading = f"{picture.name}: Predicted in {milliseconds:f} milli-seconds."
            labelled = of_classes(found, wanted) if args.classes else found  # hidden classes are labelled too
            if args.save_labels and (existing := output.save_labels(picture, labelled, args.overwrite)):
                kept.append(f"{existing}: kept this label file; pass -overwrite to replace it")
            found, done = of_classes(found, wanted), frame
            if args.out:
                records.append(output.json_record(frame, picture.name, found, detector.names, second))
            if args.csv:
                rows += output.csv_rows(picture.name, found)
            if args.save_crops and pixels is not None:
                crops.add(picture.path.stem, pixels, found)
            if not args.dont_save and pixels is not None:
                gallery.add(picture, output.drawn(args, pixels, found, second))
            lines = output.detection_lines(found, detector.names, args.ext_output, second)
            print(heading, *lines, sep="\n", flush=True)
    finally:
        warn_of_each("label files are kept", kept)
        ending = sys.exc_info()[1]
        if done or not (ending or stream.status):  # an interrupted run keeps what it found
            name = name_for_partial if isinstance(ending, Exception) else Path
            if args.out:
                output.write_json(name(args.out), records)
            if args.csv:
                write_csv(name(args.csv), output.CSV_COLUMNS, rows)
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
