"""Image rows packed into sheets, which a page decodes only when the pointer reaches one."""

import base64
import io
import math

import numpy as np
from PIL import Image

from embedkit.data.labels import on_host
from embedkit.plot.pages.encoding import Json
from embedkit.plot.scenes.scene import Scene

_LONGEST_SIDE = 64
_TILES = 16  # along each side of a sheet


def thumbnails(scene: Scene) -> Json:
    images = _as_images(on_host(scene.view.images))
    scene.check_length("images", len(images))
    low, high = float(np.nanmin(images)), float(np.nanmax(images))
    if images.dtype == np.uint8 and (high > 31 or images.shape[3] > 1):
        low, high = 0, 255  # ordinary pixels keep their brightness; counts and masks are stretched
    shrink = min(1, _LONGEST_SIDE / max(images.shape[1:3]))
    height, width = (max(1, round(side * shrink)) for side in images.shape[1:3])
    sheets = [
        _sheet(images[start : start + _TILES**2], low, high, (width * _TILES, height * _TILES))
        for start in range(0, len(images), _TILES**2)
    ]
    return {"count": len(images), "width": width, "height": height, "tiles": _TILES, "sheets": sheets}


def _as_images(images: np.ndarray) -> np.ndarray:
    """Shape (n, height, width, 1 or 3)."""
    shape = images.shape
    if images.ndim == 2 and math.isqrt(shape[1]) ** 2 == shape[1]:
        images = images.reshape(len(images), math.isqrt(shape[1]), math.isqrt(shape[1]))
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim == 4 and images.shape[3] not in (1, 3, 4) and images.shape[1] in (1, 3):
        images = images.transpose(0, 2, 3, 1)  # torch keeps channels first
    if images.ndim != 4 or images.shape[3] not in (1, 3, 4) or images.dtype.kind not in "biuf":
        raise ValueError(
            f"images must be numbers of shape (n, h, w), (n, h, w, 3) or (n, side * side), not {shape}."
        )
    return images[..., :3]


def _sheet(images: np.ndarray, low: float, high: float, size: tuple[int, int]) -> str:
    height, width, channels = images.shape[1:]
    tiles = np.zeros((_TILES**2, height, width, channels), np.uint8)
    for start in range(0, len(images), _TILES):
        row = images[start : start + _TILES].astype(np.float32)
        tiles[start : start + len(row)] = np.rint(np.nan_to_num((row - low) * (255 / (high - low or 1))))
    pixels = tiles.reshape(_TILES, _TILES, height, width, channels).swapaxes(1, 2)
    pixels = pixels.reshape(_TILES * height, _TILES * width, channels)
    sheet = Image.fromarray(pixels[..., 0] if channels == 1 else pixels).resize(size, Image.Resampling.BOX)
    # Photographs are several times smaller as JPEG; small grey images stay exact.
    kind = "png" if channels == 1 and height * width <= 32 * 32 else "jpeg"
    file = io.BytesIO()
    sheet.save(file, kind, compress_level=1, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
