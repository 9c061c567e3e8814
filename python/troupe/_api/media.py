"""troupe.image and troupe.audio, for a decoder's rows."""

import base64
import io
import struct
import wave
import zlib
from typing import Any

from .._base.errors import Misuse

# By the number of channels.
_PNG_COLOURS = {1: 0, 3: 2, 4: 6}


def image(picture: Any) -> str:
    """A value for a decoder's row that the dashboard shows as a picture. It is a PNG file, as a data URL.

    Args:
        picture: A PIL image, or a tensor or array of the shape [H, W], [C, H, W] or [H, W, C], with 1, 3 or 4 channels.
            Floats go from 0 to 1, and whole numbers from 0 to 255.
    """
    import torch

    from .._state.tensors import memory_of

    if hasattr(picture, "save"):
        picture.save(file := io.BytesIO(), "PNG")
        return _url("image/png", file.getvalue())
    pixels = given = torch.as_tensor(picture).detach().cpu()
    if pixels.dim() == 2:
        pixels = pixels[..., None]
    elif pixels.dim() == 3 and len(pixels) in _PNG_COLOURS:
        pixels = pixels.permute(1, 2, 0)
    if pixels.dim() != 3 or pixels.shape[2] not in _PNG_COLOURS or not pixels.numel():
        raise Misuse(f"troupe.image was given the shape {list(given.shape)}", "give it one image, such as [3, H, W]")
    is_share = pixels.is_floating_point() or pixels.dtype == torch.bool
    levels = (pixels.float() * (255 if is_share else 1)).nan_to_num().round().clamp(0, 255).byte()
    height, width, channels = levels.shape
    # Each line begins with the number of its filter.
    lines = torch.nn.functional.pad(levels.reshape(height, -1), (1, 0))
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOURS[channels], 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(memory_of(lines)), b"IEND")
    body = b"".join(struct.pack(">I", len(one) - 4) + one + struct.pack(">I", zlib.crc32(one)) for one in chunks)
    return _url("image/png", b"\x89PNG\r\n\x1a\n" + body)


def audio(samples: Any, rate: int) -> str:
    """A value for a decoder's row that the dashboard plays. It is a WAV file, as a data URL.

    Args:
        samples: A tensor or array of the shape [T] or [C, T], with 1 or 2 channels, from -1 to 1.
        rate: Samples a second.
    """
    import torch

    from .._state.tensors import memory_of

    sound = torch.atleast_2d(torch.as_tensor(samples).detach().cpu().float())
    if sound.dim() != 2 or len(sound) > 2 or not sound.numel() or rate < 1:
        what = f"troupe.audio was given the shape {list(sound.shape)} and a rate of {rate}"
        raise Misuse(what, "give it one sound, as [T] or [2, T], and its samples a second")
    levels = (32767 * sound.nan_to_num().clamp(-1, 1)).round().short().T.contiguous()
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((len(sound), 2, int(rate), 0, "NONE", ""))
        writer.writeframes(memory_of(levels))
    return _url("audio/wav", file.getvalue())


def _url(kind: str, contents: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(contents).decode()}"
