"""Notices where a video file is damaged, and counts the frames that are lost there."""

import heapq
import re
from pathlib import Path
from typing import Any

_CONTAINER_BYTES = 1024  # that may lie between two packets; more were skipped as unreadable
_PACKETS_AFTER_CORRUPT = 4  # a transport stream's loss marks a packet just before it as corrupt
_WITHOUT_SYNC = re.compile(rb"(?:^|\x47)[^\x47]{400}")  # each of its own packets starts with that byte
_MOST_SEARCHED = 2**22  # bytes
_MOST_ESTIMATED = 10**6  # lost frames in one gap


class FrameCount:
    """Numbers a file's frames as they would be in an undamaged copy."""

    def __init__(self, interval: float, container: str, file: Path | None) -> None:
        self._container, self._file = container, file
        self._doubtful = 0  # how many of the coming packets may follow a loss
        self.number = self.lost = 0
        self.damaged_at: float | None = None  # the second at which damage first showed
        self._interval = interval
        self._due: list[float] = []  # a heap of the times of frames that have yet to be decoded
        self._latest_time, self._bytes_read = 0.0, 0

    def note_damage(self) -> None:
        self.damaged_at = self._latest_time if self.damaged_at is None else self.damaged_at

    def _is_unreadable(self, start: int, end: int) -> bool:
        """Of bytes that gave no packet. MPEG's own containers may be padded to a constant bit rate."""
        if self._container != "mpegts" or self._file is None:
            return self._container not in ("mpeg", "mpegts")
        with self._file.open("rb") as file:
            file.seek(start)
            return bool(_WITHOUT_SYNC.search(file.read(min(end - start, _MOST_SEARCHED))))

    def add_packet(self, packet: Any, time: float | None) -> None:
        """`time` is that of the frame that it holds, and None for any other packet."""
        if packet.pos is not None and packet.pos >= 0:
            unread = packet.pos - self._bytes_read
            has_skipped = self._bytes_read > 0 and unread > _CONTAINER_BYTES + packet.size // 8
            if has_skipped and self._is_unreadable(self._bytes_read, packet.pos):
                self._doubtful = max(self._doubtful, 1)
            self._bytes_read = max(self._bytes_read, packet.pos + packet.size + packet.size // 8)
        if time is None:
            return
        missing = round((time - self._latest_time) / self._interval) - 1
        if packet.is_corrupt:
            self._doubtful = _PACKETS_AFTER_CORRUPT
        if packet.is_corrupt or (self._doubtful and missing > 0):
            self.note_damage()
        if self._doubtful:  # the container has lost whole packets, so they are estimated
            for step in range(1, min(missing, _MOST_ESTIMATED) + 1):
                heapq.heappush(self._due, self._latest_time + step * self._interval)
        self._doubtful = max(self._doubtful - 1, 0)
        self._latest_time = max(self._latest_time, time)
        heapq.heappush(self._due, time)

    def next_number(self, time: float | None) -> int:
        passed = set()
        while self._due and time is not None and self._due[0] < time + self._interval / 2:
            passed.add(round((time - heapq.heappop(self._due)) / self._interval))
        lost = len(passed - {0})
        if self.number and lost > 2:  # a sound file has single packets that give no frame
            self.note_damage()
        lost = 0 if self.damaged_at is None else lost
        self.lost += lost
        self.number += 1 + lost
        return self.number
