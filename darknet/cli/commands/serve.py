"""Answer detection requests over HTTP, until Ctrl-C or SIGTERM. It needs the extra `serve`.

darknet_cli serve my.dkengine -port 8080
darknet_cli serve my.cfg my.weights -host 0.0.0.0 -api_key SECRET

POST /detect                a picture as the body; `thresh`, `nms` and `classes` in the query
POST /v1/vision/detection   DeepStack's route, which Frigate calls; also /v1/vision/custom/NAME
GET  /health                whether the server is up
GET  /                      a page to drop a picture on
"""

import os
from pathlib import Path

from darknet.cli.arguments import COUNT, Args, Parser, ranged
from darknet.cli.files import sort_files
from darknet.cli.ports import add_host_flag, host_names, require_serving

KEY_VARIABLE = "DARKNET_API_KEY"


def add_arguments(parser: Parser) -> None:
    parser.files("[DATA] CFG WEIGHTS | MODEL")
    parser.flag("port", "0 picks a free one", ranged(int, 0, 65535), 8080, metavar="N")
    add_host_flag(parser)
    parser.flag("api_key", f"what clients must send; by default ${KEY_VARIABLE}, which `ps` does not show", str)
    parser.flag("max_mb", "the largest request, in megabytes", ranged(float, 0.001, 1000), 20, metavar="N")
    parser.flag("max_megapixels", "the largest picture", ranged(float, 0.001, 170), 50, metavar="N")
    parser.flag("max_waiting", "requests in hand; further ones get status 503", COUNT, 32, metavar="N")
    parser.threshold_flags()
    parser.flag("classes", "only these, by name or number, unless a request says", str, metavar="A,B")
    parser.flag("names", "the class names, one per line", Path, metavar="FILE")
    parser.flag("letter_box", "keep the picture's aspect and pad it")
    parser.detection_flags()


def run(args: Args) -> None:
    files = sort_files(args.files, "cfg", "data weights", whole_model=True)
    if args.api_key == "":
        args.refuse("-api_key is empty, as an unset variable leaves it")
    require_serving()
    from darknet.cli.load_model import open_detector, thresholds_of
    from darknet.formats.data_folder import open_data
    from darknet.infer.class_choice import wanted_classes
    from darknet.serve.server import run_server
    from darknet.serve.uploads import Limits

    detector = open_detector(args, files, open_data(files["data"]) if files.get("data") else None)
    classes, api_key = wanted_classes(args.classes, detector.names), args.api_key or os.environ.get(KEY_VARIABLE, "")
    limits = Limits(round(args.max_mb * 1e6), round(args.max_megapixels * 1e6), args.max_waiting)
    run_server(
        detector, thresholds_of(args, detector), classes, limits, (args.host, args.port), host_names(args), api_key
    )
