"""Making a picture smaller, with the bicubic (Catmull-Rom) filter."""

from importlib.util import find_spec

import numpy as np
from PIL import Image

from shardwright.formats.images.depth import full_scale

# With Pillow's filter, resizing a photo takes 15% longer. This one gives the same pixels with any instruction set. It
# has no wheels for Linux on ARM, where it is not installed.
_HAS_RESIZER = find_spec("cykooz_resizer") is not None


def shrunk(image: Image.Image, extent: tuple[float, float], size: tuple[int, int]) -> Image.Image:
    """The image, in mode RGB, L or I;16, at that size. extent: how much of its width and height the picture fills."""
    if image.mode == "I;16":
        # The filter overshoots at edges, which would make a 12-bit scan pass for a dark 14-bit one.
        values = np.asarray(image.resize(size, Image.Resampling.BICUBIC, box=(0, 0, *extent)))
        return Image.fromarray(values.clip(0, full_scale(np.asarray(image).max())))
    if not _HAS_RESIZER:
        return image.resize(size, Image.Resampling.BICUBIC, box=(0, 0, *extent))
    from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

    # Pillow keeps colours in four bytes, so that is the quickest layout to pass.
    layout, pixels = ("RGBX", PixelType.U8x4) if image.mode == "RGB" else ("L", PixelType.U8)
    options = ResizeOptions(
        ResizeAlg.convolution(FilterType.catmull_rom), use_alpha=False, crop_box=CropBox(0, 0, *extent)
    )
    small = ImageData(*size, pixels)
    Resizer().resize(ImageData(*image.size, pixels, image.tobytes("raw", layout)), small, options)
    return Image.frombytes(image.mode, size, small.get_buffer(), "raw", layout)
