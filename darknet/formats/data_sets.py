"""What a DATA argument may be: a .data file, a data.yaml, or a folder."""

from pathlib import Path

from darknet.common.errors import PathLike
from darknet.formats.data_file import DataFile
from darknet.formats.data_folder import DataFolder, read_data_file
from darknet.formats.picture_list import find_exported, is_from_cvat


def open_data(path: PathLike) -> DataFile:
    """Opens a .data file, a data.yaml or a folder.

    The .data file in one of CVAT's exports stands for its folder, unless that is Darknet's own data/.
    """
    path = Path(path)
    if path.is_dir():
        return DataFolder(path)
    data, folder = read_data_file(path), path.absolute().parent
    is_unpacked_anywhere = is_from_cvat(folder) and folder.name != "data" and find_exported(data.text("train"), folder)
    return DataFolder(path, data) if is_unpacked_anywhere else data
