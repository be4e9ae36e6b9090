"""Pictures as cameras and editors save them give the values of a clean one."""

import struct

import numpy as np
import pytest
from PIL import ExifTags, Image

from litenpu import InputError
from litenpu.graph import Tensor
from litenpu.inputs.pictures import Pixels
from litenpu.inputs.reader import Reader

GREY = np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (6, 8, 3), np.uint8)

SAVED = {
    "grey": lambda picture: picture,
    "rgb": lambda picture: picture.convert("RGB"),
    "palette": lambda picture: picture.convert("P"),
    "grey_alpha": lambda picture: picture.convert("LA"),
    "rgba": lambda picture: picture.convert("RGBA"),
    "16_bit": lambda picture: Image.fromarray(np.asarray(picture).astype(np.uint16) * 257),
    "white_ink": lambda picture: Image.merge("LA", (Image.new("L", picture.size, 255), picture)),
}


@pytest.fixture
def read(tmp_path):
    def values(picture, shape, name="picture.png", exif=b"", **pixels):
        picture.save(tmp_path / name, exif=exif, quality=100, subsampling=0)
        return Reader([Tensor("x", shape, np.dtype("float32"))], Pixels(**pixels)).read(tmp_path / name)[0]

    return values


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("saved", SAVED)
def test_every_mode(read, saved, channels):
    picture = SAVED[saved](Image.fromarray(GREY))
    expected = GREY[None, :, :, None].repeat(channels, 3) / 255
    np.testing.assert_allclose(read(picture, (1, 6, 8, channels)), expected, atol=1e-6)
    smaller = (1, 4, 5, channels)
    np.testing.assert_allclose(read(picture, smaller), read(Image.fromarray(GREY), smaller), atol=1e-6)


def read_tiff(path, values):
    Image.fromarray(values).save(path, "TIFF")
    if values.dtype == np.uint32:  # Pillow writes every 32-bit integer as signed.
        signed, unsigned = (struct.pack("<HHII", 339, 3, 1, form) for form in (2, 1))
        path.write_bytes(path.read_bytes().replace(signed, unsigned))
    return Reader([Tensor("x", (1, 6, 8), np.dtype("float32"))], Pixels()).read(path)[0][0]


@pytest.mark.parametrize(
    ("dtype", "white"),
    [
        *(("float32", white) for white in (1, 255, 65535)),
        *(("int32", white) for white in (255, 65535, 2**31 - 1)),
        ("uint32", 2**32 - 1),
        (">u2", 65535),
    ],
)
def test_deep_tiffs(tmp_path, dtype, white):
    found = read_tiff(tmp_path / "x.tif", (GREY * (white / 255) + (dtype != "float32") / 2).astype(dtype))
    np.testing.assert_allclose(found, GREY / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("float32", 1.2), ("float32", -0.5), ("float32", np.nan), ("int32", 4095), ("int32", -1)],
)
def test_a_tiff_whose_white_is_unclear(tmp_path, dtype, value):
    with pytest.raises(InputError, match="does not tell what is white"):
        read_tiff(tmp_path / "x.tif", np.full((6, 8), value, dtype))


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGB"), ("a.jpg", "RGB"), ("a.jpg", "CMYK")])
def test_exif_rotation(read, name, mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # The camera was turned, so the picture must turn clockwise.
    sideways = Image.fromarray(np.rot90(COLOUR)).convert(mode)
    np.testing.assert_allclose(read(sideways, (1, 6, 8, 3), name, exif)[0], COLOUR / 255, atol=0.02)


def test_channels_first_with_a_mean_for_each(read):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    found = read(Image.fromarray(COLOUR), (1, 3, 6, 8), mean=mean, std=std)
    np.testing.assert_allclose(found[0], ((COLOUR / 255 - mean) / std).transpose(2, 0, 1), atol=1e-5)


def test_resizing(read):
    picture = Image.fromarray(GREY)
    np.testing.assert_allclose(read(picture, (1, 6, 6), resize="crop")[0], GREY[:, 1:7] / 255, atol=1e-6)
    np.testing.assert_allclose(
        read(picture, (1, 10, 10), resize="pad")[0], np.pad(GREY, ((2, 2), (1, 1))) / 255
    )
    wide = read(Image.new("L", (400, 100), 255), (1, 64), resize="pad").reshape(8, 8)
    np.testing.assert_allclose(wide.mean(axis=1), [0, 0, 0, 1, 1, 0, 0, 0], atol=1e-6)


def test_digits_are_padded_unless_told_otherwise(read):
    white = Image.new("L", (28, 28), 255)
    np.testing.assert_array_equal(read(white, (1, 32, 32))[0], np.pad(np.ones((28, 28)), 2))
    np.testing.assert_allclose(read(white, (1, 32, 32), resize="stretch"), 1, atol=1e-6)


def test_refusals(read, monkeypatch):
    with pytest.raises(InputError, match="holds no picture"):
        read(Image.fromarray(GREY), (1, 640))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(InputError, match="too many pixels"):
        read(Image.fromarray(GREY), (1, 6, 8))
