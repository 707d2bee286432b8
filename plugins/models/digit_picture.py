"""Turn an ordinary picture of one digit into the form that MNIST's digits have."""

from os import PathLike

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from glassgrad import UserError

SIDE = 28
_BOX = 20  # MNIST fits each digit into this square, then puts its centre of mass in the middle
_WORKING_SIDE = 256
_LEAST_CONTRAST = 0.08  # of the range from black to white
_INK = 0.35  # of the darkest stroke; anything fainter may be the grain of the paper
_SPECK = 0.1  # of the largest mark; anything smaller is dirt
_LEAST_STROKE = 2.2  # pixels of the result; MNIST's strokes are seldom thinner

Picture = str | PathLike[str] | Image.Image | np.ndarray


def read_digit_picture(picture: Picture) -> np.ndarray:
    """A file, a Pillow image or an array of pixels as uint8 [28, 28]: light on black, sized and centred.

    The picture may have any size and colours, transparency, uneven light and an EXIF rotation.
    """
    name = str(picture) if isinstance(picture, str | PathLike) else "the picture"
    try:
        grey = _grey(picture)
    except (OSError, ValueError, TypeError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {name} as a picture: {cause}") from error
    ink = _ink(grey)
    if ink.max() < _LEAST_CONTRAST:
        raise UserError(f"{name} is blank: it shows no digit")
    if ink.shape == (SIDE, SIDE) and _is_centred(ink):
        return _to_bytes(ink)
    return fit_digit(_thicken(_crop_to_digit(ink / ink.max())))


def fit_digit(ink: np.ndarray) -> np.ndarray:
    """Scale and centre `ink`, a digit cropped to its strokes with 0 for paper, as MNIST does."""
    height, width = (max(1, round(side * _BOX / max(ink.shape))) for side in ink.shape)
    scaled = Image.fromarray(ink.astype(np.float32)).resize((width, height), Image.Resampling.BICUBIC)
    digit = np.asarray(scaled).clip(0)
    top, left = np.round(SIDE / 2 - _centre_of_mass(digit)).astype(int).clip(0, (SIDE - height, SIDE - width))
    result = np.zeros((SIDE, SIDE))
    result[top : top + height, left : left + width] = digit
    return _to_bytes(result)


def _grey(picture: Picture) -> np.ndarray:
    """Brightness from 0 to 1, upright, and no larger than the working size."""
    if isinstance(picture, np.ndarray):
        scale = 255 if picture.max() <= 1 else 1
        return _grey(Image.fromarray((picture * scale).clip(0, 255).astype(np.uint8)))
    if not isinstance(picture, Image.Image):
        with Image.open(picture) as opened:
            return _grey(opened)
    image = ImageOps.exif_transpose(picture)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips 16-bit pixels
        pixels = np.asarray(image, dtype=np.float32)
        return _grey(pixels / (pixels.max() or 1))
    image = image.convert("RGBA")
    image.thumbnail((_WORKING_SIDE, _WORKING_SIDE))
    grey, alpha = np.moveaxis(np.asarray(image.convert("LA")) / 255, -1, 0)
    # Strokes on a clear ground are told by their opacity, whatever their colour.
    solid = grey[alpha > alpha.max() / 2]
    if solid.size == 0 or (alpha.min() < 0.5 and np.ptp(solid) < 0.25):
        return alpha
    return grey * alpha + np.median(solid) * (1 - alpha)


def _ink(grey: np.ndarray) -> np.ndarray:
    """How far each pixel stands out from the paper, whose brightness may drift across the picture."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in grey.shape), indexing="ij")
    terms = np.stack([np.ones_like(x), x, y, x * y, x * x, y * y], axis=-1)
    # Fit a smooth surface to the paper: first to the border, then to all that lies close to the fit.
    border = _border(grey)
    offset = grey - np.median(grey[border])
    for _ in range(4):
        is_paper = abs(offset) <= 2 * np.median(abs(offset[border]))
        offset = grey - terms @ np.linalg.lstsq(terms[is_paper], grey[is_paper])[0]
    return (offset * np.sign((offset**3).sum())).clip(0)


def _crop_to_digit(ink: np.ndarray) -> np.ndarray:
    """Drop the grain, the specks and any frame, and cut away the margins."""
    from scipy import ndimage

    marks, _ = ndimage.label(ink > _INK, structure=np.ones((3, 3)))
    areas = np.bincount(marks.ravel())
    areas[0] = 0
    inside = np.bincount(marks[~_border(ink)], minlength=len(areas)) > _SPECK * areas
    if inside[1:].any():
        areas *= inside
    strokes = (areas >= _SPECK * areas.max())[marks]
    (box,) = ndimage.find_objects(strokes.astype(int))
    return (ink * ndimage.binary_dilation(strokes) / np.median(ink[strokes])).clip(0, 1)[box]


def _thicken(ink: np.ndarray) -> np.ndarray:
    """Widen a fine pen's strokes, which would fade away when scaled down."""
    outline = np.hypot(*np.gradient(np.pad(ink, 2))).sum()
    stroke = 2 * ink.sum() / outline
    radius = round((_LEAST_STROKE * max(ink.shape) / _BOX - stroke) / 2)
    if radius < 1:
        return ink
    padded = Image.fromarray(_to_bytes(np.pad(ink, radius)))
    return np.asarray(padded.filter(ImageFilter.MaxFilter(2 * radius + 1))) / 255


def _is_centred(ink: np.ndarray) -> bool:
    """Whether a picture of MNIST's size is already laid out as MNIST's are."""
    extent = max(np.ptp(places) + 1 for places in np.nonzero(ink > 0.5 / 255))
    return bool(abs(extent - _BOX) <= 1 and (abs(_centre_of_mass(ink) - SIDE / 2) <= 1).all())


def _border(pixels: np.ndarray) -> np.ndarray:
    """True on the outer twentieth of each side."""
    rows, columns = (abs(np.linspace(-1, 1, side)) > 0.9 for side in pixels.shape)
    return rows[:, None] | columns


def _centre_of_mass(ink: np.ndarray) -> np.ndarray:
    return (np.indices(ink.shape) * ink).sum(axis=(1, 2)) / ink.sum()


def _to_bytes(ink: np.ndarray) -> np.ndarray:
    return np.round(ink * 255 / ink.max()).astype(np.uint8)
