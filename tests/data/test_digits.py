import gzip
import struct

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from glassgrad import UserError
from glassgrad.experiments.data import DigitSettings, load_digits, read_digits
from glassgrad.plugins.models.digit_picture import read_digit_picture

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 28, 28), np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 10


def idx(array):
    return struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize(
    ("name", "pack"),
    [("{}-{}-idx{}-ubyte", bytes), ("raw/{}-{}-idx{}-ubyte.gz", gzip.compress), ("{}-{}.idx{}-ubyte", bytes)],
)
def test_idx_files_packed_or_not(write, tmp_path, name, pack):
    for part, count in {"train": 12, "t10k": 3}.items():
        images = write(name.format(part, "images", 3), pack(idx(IMAGES[:count])))
        write(name.format(part, "labels", 1), pack(idx(LABELS[:count])))
    data = load_digits(DigitSettings(path=str(tmp_path)))
    np.testing.assert_array_equal(data.train.images, IMAGES[:10])
    assert (data.validation.labels.tolist(), data.test.labels.tolist()) == ([0, 1], [0, 1, 2])
    assert len(read_digits(tmp_path)) == len(read_digits(images)) == 3


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (idx(IMAGES)[:-1], idx(LABELS), "cut off"),
        (b"<html>", idx(LABELS), "not an IDX file"),
        (b"", idx(LABELS), "not an IDX file"),
        (idx(IMAGES), idx(LABELS[:5]), "a label for each"),
        (idx(IMAGES), None, "needs its labels"),
    ],
    ids=["cut", "foreign", "empty", "unequal", "no labels"],
)
def test_bad_idx_files_are_named(write, images, labels, message):
    if labels:
        write("train-labels-idx1-ubyte", labels)
    with pytest.raises(UserError, match=message):
        read_digits(write("train-images-idx3-ubyte", images))


def test_the_sample_is_scikit_learns_digits():
    from sklearn import datasets

    data = load_digits(DigitSettings())
    assert data.train.images.shape == (1497, 28, 28)
    assert [*data.train.labels, *data.validation.labels] == datasets.load_digits().target.tolist()


def test_mnist_is_read_whole_and_its_pictures_pass_unchanged(real_data):
    data = load_digits(DigitSettings("mnist"))
    assert (len(data.train), len(data.validation), len(data.test)) == (50_000, 10_000, 10_000)
    assert data.test.labels[:5].tolist() == [7, 2, 1, 0, 4]
    for image in data.test.images[:200]:
        assert abs(read_digit_picture(255 - image) - image.astype(int)).max() <= 3


def seven(mode="RGB", paper="white", pen="black", width=24):
    image = Image.new(mode, (640, 480), paper)
    ImageDraw.Draw(image).line([(80, 60), (220, 60), (130, 280)], pen, width, joint="curve")
    return image


def photographed():
    light = np.linspace(0.45, 0.9, 640) * np.linspace(1, 0.8, 480)[:, None]
    pixels = np.asarray(seven("L", pen=70)) * light + np.random.default_rng(0).normal(0, 5, light.shape)
    pixels[400:404, 500:504] = 0
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def sideways():
    image = seven().transpose(Image.Transpose.ROTATE_90)
    image.getexif()[0x0112] = 6
    return image


PICTURES = {
    "light on dark.png": lambda: ImageOps.invert(seven()),
    "blue on yellow.jpg": lambda: seven(paper="yellow", pen="blue"),
    "black on clear.png": lambda: seven("RGBA", (0, 0, 0, 0)),
    "white on clear.png": lambda: seven("RGBA", (0, 0, 0, 0), "white"),
    "palette.gif": lambda: seven().convert("P"),
    "sixteen bits.png": lambda: Image.fromarray(np.asarray(seven("L", pen=40)).astype(np.uint16) * 257),
    "huge.jpg": lambda: seven().resize((4000, 3000)),
    "small.png": lambda: seven().resize((64, 48)),
    "cropped.png": lambda: seven().crop((80, 48, 232, 284)),
    "framed.png": lambda: ImageOps.expand(seven(), 2, "black"),
    "fine pen.png": lambda: seven(width=2),
    "photo.jpg": photographed,
    "sideways.jpg": sideways,
}


@pytest.mark.parametrize("name", PICTURES)
def test_any_picture_of_a_digit_gives_the_same_form(tmp_path, name):
    picture = PICTURES[name]()
    picture.save(tmp_path / name, exif=picture.getexif())
    digit, clean = read_digit_picture(tmp_path / name), read_digit_picture(seven())
    assert (digit.shape, digit.dtype, digit.max(), digit[0, 0]) == ((28, 28), np.uint8, 255, 0)
    assert np.corrcoef(digit.ravel(), clean.ravel())[0, 1] > 0.85


def test_a_digit_is_sized_and_centred_as_in_mnist():
    digit = read_digit_picture(seven())
    assert np.count_nonzero(digit.any(axis=1)) == 20
    centre = (np.indices(digit.shape) * digit).sum(axis=(1, 2)) / digit.sum()
    assert abs(centre - 14).max() <= 0.5


def test_what_shows_no_digit_is_refused(write):
    for picture in (Image.new("RGB", (50, 50), "grey"), Image.new("RGBA", (9, 9)), Image.new("L", (1, 1))):
        with pytest.raises(UserError, match="blank"):
            read_digit_picture(picture)
    for path in (write("notes.png", "text"), "nowhere.png"):
        with pytest.raises(UserError, match="cannot read"):
            read_digit_picture(path)
