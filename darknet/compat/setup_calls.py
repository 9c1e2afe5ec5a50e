"""The calls that scripts for hank-ai's Darknet make before they load a network. They load neither torch nor cv2."""

import darknet


def show_version_info() -> None:
    """Prints this package's version."""
    print(f"darknet-torch {darknet.__version__}")


def set_verbose(*_: object) -> None:
    """It has no effect: this library logs nothing, and reports by Python's warnings and exceptions."""


set_trace = set_output_stream = init_cpu = set_verbose
