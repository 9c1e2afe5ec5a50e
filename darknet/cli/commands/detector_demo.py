"""Find objects in a video file, a camera or a stream. Without a SOURCE, the camera -c is read. Esc or Ctrl-C stops.

darknet_cli detector demo yolov4-tiny clip.mp4 -out_filename boxes.mp4 -jsonl boxes.jsonl -classes person
darknet_cli detector demo obj.data my.cfg my.weights rtsp://camera/stream
"""

from pathlib import Path

from darknet.cli.arguments import FRACTION, WHOLE, Args, Parser, ranged
from darknet.cli.files import sort_files
from darknet.common.errors import DarknetError


def add_arguments(parser: Parser) -> None:
    parser.files("[DATA] CFG WEIGHTS [SOURCE]")
    parser.flag("c", "the camera's number", WHOLE, 0, metavar="N")
    parser.flag("thresh", "the lowest score that counts", FRACTION, 0.25)
    parser.flag("nms", "the overlap above which the weaker box goes", FRACTION, 0.45)
    parser.flag("hier", "how sure a step down a class tree must be", FRACTION, 0.5)
    parser.drawing_flags()
    parser.flag("names", "the class names, one per line", Path, metavar="FILE")
    parser.flag("letter_box", "keep the picture's aspect and pad it")
    parser.flag("ext_output", "print each box's position too")
    parser.flag("out_filename", "write a video: .mp4, .avi, .mkv, .mov or .webm", Path, metavar="FILE")
    parser.flag("jsonl", "write a line of JSON for each frame, as it comes", Path, metavar="FILE")
    parser.flag(
        "json_file_output", "write Darknet's JSON array; or lines, if the name ends in .jsonl", Path, metavar="FILE"
    )
    parser.flag("prefix", "write each frame as PREFIX_00000001.jpg, ...", str)
    parser.flag("dontdraw_bbox", "draw nothing on the frames")
    parser.flag("dontdraw_fps", "draw the boxes, but not the frame rate")
    parser.flag("benchmark", "draw and show nothing")
    parser.flag("time_limit_sec", "stop after this long; 0 for never", ranged(float, 0), 0, metavar="N")
    parser.flag("retry_sec", "how long a lost stream is tried again", ranged(float, 0), 30, metavar="N")
    parser.ignored("s", takes_value=True)
    parser.detection_flags()


def run(args: Args) -> None:
    live = [word for word in args.files if "://" in word or word.isdecimal()]
    files = sort_files(
        [word for word in args.files if word not in live], "cfg", "data weights", more=True, whole_model=True
    )
    if len(sources := live + files.rest) > 1:
        raise DarknetError(f"both {sources[0]} and {sources[1]} would be the video; give one")
    from darknet.cli.demo_loop import run_demo

    run_demo(args, files, sources[0] if sources else args.c)
