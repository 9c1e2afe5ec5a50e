"""Makes and inspects videos with any time stamps, rotation and sound."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import torch
from support import cfg_text

import darknet

_MILLISECOND = Fraction(1, 1000)


def write_video(
    name, pictures, times, codec="libx264", rotation=0, tone_from=None, gop=250, reorders=0, hertz=44100, **options
):
    """`tone_from` is the second at which a tone starts, after silence. The sound lasts as long as the pictures."""
    import av

    with av.open(str(Path(name).absolute()), "w", container_options=options) as container:
        video = container.add_stream(codec, 25, {"bf": str(reorders), "g": str(gop)})
        video.height, video.width = pictures[0].shape[:2]
        video.time_base = video.codec_context.time_base = (
            Fraction(1, 25) if str(name).endswith(".avi") else _MILLISECOND
        )
        video.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            video.set_display_rotation(rotation)
        audio = None if tone_from is None else container.add_stream("aac", hertz, layout="mono")
        for pixels, time in zip(pictures, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "bgr24")
            frame.pts, frame.time_base = round(1000 * time), _MILLISECOND
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        if audio:
            seconds = np.arange(round(hertz * times[-1])) / hertz
            wave = (np.sin(2000 * seconds) * (seconds >= tone_from) / 2).astype(np.float32)
            sound = av.AudioFrame.from_ndarray(wave[None], "fltp", "mono")
            sound.sample_rate, sound.pts = hertz, 0
            container.mux(audio.encode(sound) + audio.encode(None))


def read_video(name):
    """The codec's name, the frames as they are stored, and their times."""
    import av

    with av.open(str(Path(name).absolute())) as container:
        frames = list(container.decode(video=0))
        codec = container.streams.video[0].codec_context.name
        return codec, [frame.to_ndarray(format="bgr24") for frame in frames], [frame.time for frame in frames]


def times_of_tone(name):
    """The start of each piece of sound that is loud."""
    import av

    with av.open(name) as container:
        return [frame.time for frame in container.decode(audio=0) if np.abs(frame.to_ndarray()).max() > 0.2]


def write_spot_finder():
    """spots.cfg and spots.weights, which put a box of 24 pixels on each green or red cell of `with_spots`."""
    layers = "[maxpool] size=4 stride=4 [conv] filters=7 activation=linear [yolo] classes=2 anchors=24,24"
    Path("spots.cfg").write_text(cfg_text(f"[net] width=96 height=64 channels=3 {layers}"))
    Path("spots.names").write_text("green\nred\n")
    net, weights = darknet.parse_network_cfg("spots.cfg"), torch.zeros(7, 3)
    weights[4:] = torch.tensor([[20, 20, 0], [-20, 20, 0], [20, -20, 0]])
    biases = torch.tensor([0, 0, 0, 0, -14, 0, 0])
    net.layers[1].load_state_dict({"weights": weights[:, :, None, None], "affine.biases": biases})
    net.save_weights("spots.weights")


def with_spots(green=(), red=()):
    """A black frame of 24 by 16 cells, in which those at these columns and rows are coloured."""
    pixels = np.zeros((16, 24, 3), np.uint8)
    for channel, cells in ((1, green), (2, red)):
        for column, row in cells:
            pixels[row, column, channel] = 255
    return pixels.repeat(4, 0).repeat(4, 1)
