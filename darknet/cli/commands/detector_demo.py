"""Find, track and count objects in video files, cameras or streams. Without a SOURCE, the camera -c is read.

Esc or Ctrl-C stops. With several sources, each gets its own files: out-1.mp4, out-2.mp4 and so on.

darknet_cli detector demo yolov4-tiny clip.mp4 -out_filename boxes.mp4 -jsonl boxes.jsonl -classes person
darknet_cli detector demo yolov4-tiny clip.mp4 -track -line 400,0,400,430 -csv tracks.csv
darknet_cli detector demo obj.data my.cfg my.weights rtsp://front/stream rtsp://back/stream -mjpeg_port 8090
"""

import sys
from contextlib import ExitStack
from pathlib import Path

from darknet.cli.arguments import WHOLE, Args, Parser, drawing_style, ranged
from darknet.cli.files import sort_files
from darknet.cli.ports import STREAM_PORT, add_host_flag, open_stream
from darknet.common.errors import DarknetError
from darknet.formats.output_file import require_writable

_COORDINATE = ranged(float, 0, 16384)


def _coordinates(text: str) -> list[float]:
    return [_COORDINATE(word) for word in text.replace(",", " ").split()]


def _add_tracking_flags(parser: Parser) -> None:
    parser.flag("track", "give each object a lasting number; the next four flags imply it")
    about = "count what crosses this line, in pixels or in fractions of the frame; may be repeated"
    parser.flag("line", about, _coordinates, action="append", metavar="X0,Y0,X1,Y1")
    about = "count what is inside this polygon, or the box with these two corners; may be repeated"
    parser.flag("zone", about, _coordinates, action="append", metavar="X0,Y0,X1,Y1,...")
    parser.flag("mot", "write the tracks as MOTChallenge's text", Path, metavar="FILE")
    parser.flag("save_crops", "write each track's best view, into crops/CLASS/ in -save_dir")
    parser.flag("save_dir", "the folder for -save_crops", Path, Path("predictions"), metavar="DIR")


def add_arguments(parser: Parser) -> None:
    parser.files("[DATA] CFG WEIGHTS [SOURCE ...]")
    parser.flag("c", "the camera's number, if no SOURCE is given", WHOLE, 0, metavar="N")
    parser.threshold_flags()
    parser.drawing_flags()
    parser.flag("names", "the class names, one per line", Path, metavar="FILE")
    parser.flag("letter_box", "keep the picture's aspect and pad it")
    parser.flag("ext_output", "print each box's position too")
    parser.flag("out_filename", "write a video: .mp4, .m4v, .avi, .mkv, .mov or .webm", Path, metavar="FILE")
    parser.flag("jsonl", "write a line of JSON for each frame, as it comes", Path, metavar="FILE")
    parser.flag(
        "json_file_output", "write Darknet's JSON array; or lines, if the name ends in .jsonl", Path, metavar="FILE"
    )
    parser.flag("csv", "write a table with a row for each object in each frame", Path, metavar="FILE")
    parser.flag("prefix", "write each frame as PREFIX_00000001.jpg, ...", str)
    parser.overwrite_flag("earlier recordings and other videos, which are otherwise set aside")
    _add_tracking_flags(parser)
    parser.flag("json_port", "serve the results as Darknet's JSON stream", STREAM_PORT, metavar="N")
    parser.flag("mjpeg_port", "serve the drawn frames, for a browser", STREAM_PORT, metavar="N")
    add_host_flag(parser)
    parser.flag("dontdraw_bbox", "draw nothing on the frames")
    parser.flag("dontdraw_fps", "draw the boxes, but not the frame rate")
    parser.flag("benchmark", "draw and show nothing")
    parser.flag("time_limit_sec", "stop after this long; 0 for never", ranged(float, 0), 0, metavar="N")
    parser.flag("retry_sec", "how long a lost stream is tried again", ranged(float, 0), 30, metavar="N")
    parser.ignored("s", takes_value=True)
    parser.detection_flags()


def run(args: Args) -> None:
    live = [word for word in args.files if "://" in word or " ! " in word or word.isdecimal()]
    paths = [word for word in args.files if word not in live]
    files = sort_files(paths, "cfg", "data weights", more=True, whole_model=True)
    sources = [word for word in args.files if word in live or word in files.rest]
    sources = sources or [args.c]
    from darknet.cli.load_model import open_detector, thresholds_of
    from darknet.formats.data_folder import open_data
    from darknet.infer.class_choice import wanted_classes
    from darknet.infer.counting import Counter
    from darknet.video.demo import has_display, run_demo
    from darknet.video.outputs import DemoTargets, checked_targets
    from darknet.video.source import Demo

    try:
        Counter(args.line or (), args.zone or ())
    except DarknetError as error:
        args.refuse(str(error))
    data = open_data(files["data"]) if files.get("data") else None
    asked = DemoTargets(args.out_filename, args.json_file_output, args.jsonl, args.csv, args.mot, args.prefix)
    targets = checked_targets(asked, files.inputs(data, args.names, args.calibrate), sources)
    if args.save_crops:
        require_writable(args.save_dir, "folder")
    with ExitStack() as stack:
        json_stream, mjpeg_stream = (open_stream(args, flag, stack) for flag in ("json_port", "mjpeg_port"))
        detector = open_detector(args, files, data)
        wants_window = not (args.dont_show or args.benchmark)
        demo = Demo(
            detector=detector,
            thresholds=thresholds_of(args, detector),
            classes=wanted_classes(args.classes, detector.names),
            tracks=any((args.track, args.line, args.zone, args.mot, args.save_crops)),
            lines=args.line or (),
            zones=args.zone or (),
            style=drawing_style(args),
            draws_boxes=not (args.dontdraw_bbox or args.benchmark),
            draws_rate=not args.dontdraw_fps,
            shows_window=wants_window and has_display(),
            prints_objects=not args.quiet,
            prints_positions=args.ext_output,
            crops_folder=args.save_dir / "crops" if args.save_crops else None,
            overwrite=args.overwrite,
            retry_seconds=args.retry_sec,
            time_limit=args.time_limit_sec,
            json_stream=json_stream,
            mjpeg_stream=mjpeg_stream,
        )
        if wants_window and not demo.shows_window:
            print("There is no display, so no window is shown.", file=sys.stderr)
        run_demo(demo, sources, targets)
