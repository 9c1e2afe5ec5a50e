"""Files that get a record for each frame of a video. Earlier results stay unless the new ones are closed as whole."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import BinaryIO

from darknet.formats.files import name_for_partial, write_error, writing


class GrowingFile:
    """A file that others may read as it grows, so it has its final name from the first write.

    An earlier file of that name is kept as NAME.earlier, and is put back unless this one is closed as whole.
    """

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path)) if path.is_file() else path
        self._earlier = self._path.with_name(f"{self._path.name}.earlier")
        self._file: BinaryIO | None = None
        self._has_earlier = False

    def write(self, text: str) -> None:
        try:
            if self._file is None:
                if self._path.is_file():
                    self._path.replace(self._earlier)
                    self._has_earlier = True
                self._file = self._path.open("wb", buffering=0)
            data = text.encode("utf-8", "surrogateescape")
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise write_error(error, self._path) from None

    def close(self, is_whole: bool) -> None:
        if self._file:
            self._file.close()
        if self._has_earlier and is_whole:
            self._earlier.unlink()
        elif self._has_earlier:
            if self._path.exists():
                self._path.replace(name_for_partial(self._path))
            self._earlier.replace(self._path)


class JsonArrayFile:
    """A JSON array that is written on `close`. Until then its records wait in an anonymous temporary file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._records = tempfile.TemporaryFile()  # noqa: SIM115
        self._separator = "\n"

    def write(self, record: str) -> None:
        self._records.write((self._separator + record).encode())
        self._separator = ",\n"

    def close(self, is_whole: bool) -> None:
        with self._records:
            if self._records.tell():
                self._records.seek(0)
                with writing(self._path if is_whole else name_for_partial(self._path)) as file:
                    file.write(b"[")
                    shutil.copyfileobj(self._records, file)
                    file.write(b"\n]\n")
