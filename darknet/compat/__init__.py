"""Stand-ins for the interfaces that old scripts use."""

import darknet

_BY_MODULE = {
    "darknet.compat.structures": """BOX DETECTION DETNUMPAIR IMAGE METADATA array_to_image c_array
        copy_image_from_bytes free_batch_detections free_detections free_image free_network_ptr free_ptrs
        letterbox_image load_image make_image resize_image rgbgr_image sample""",
    "darknet.compat.calls": """do_nms_obj do_nms_sort get_network_boxes load_meta load_net load_net_custom
        network_height network_predict network_predict_batch network_width predict predict_image predict_image_letterbox
        reset_rnn set_gpu""",
    "darknet.compat.helpers": """bbox2points class_colors classify decode_detection detect detect_image draw_boxes
        load_network non_max_suppression_fast performDetect print_detections remove_negatives
        remove_negatives_faster""",
    "darknet.compat": "init_cpu set_output_stream set_trace set_verbose show_version_info",
    "ctypes": """POINTER Structure byref c_byte c_char c_char_p c_double c_float c_int c_size_t c_ubyte c_uint c_uint8
        c_void_p cast create_string_buffer memmove pointer sizeof""",
}
CLASSIC = {name: module for module, names in _BY_MODULE.items() for name in names.split()}


# Scripts for hank-ai's Darknet make these calls before they load a network, so they load neither torch nor cv2.
def show_version_info() -> None:
    """Prints this package's version."""
    print(f"darknet-torch {darknet.__version__}")


def set_verbose(*_: object) -> None:
    """It has no effect: this library logs nothing, and reports by Python's warnings and exceptions."""


set_trace = set_output_stream = init_cpu = set_verbose
