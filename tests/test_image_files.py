"""No image and no class is lost or misnamed, and reading images leaves the process as it was."""

import io
import shutil
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from glyphs import glyphs, write_glyphs
from PIL import Image

import homm
from homm.errors import InputError
from homm.files.collections import Collection, labelled
from homm.files.pictures import decode

PICTURE = glyphs(1, 1, seed=0)[0][0]


def test_images_are_recognised_by_their_content(tmp_path):
    root = tmp_path / "set"
    formats = {"1.jp2": "JPEG2000", "photo": "PNG", "scan.001": "TIFF", "a.txt": "BMP", "b.tga": "TGA", "c": "PPM"}
    for number, (name, kind) in enumerate(formats.items()):
        (root / str(number)).mkdir(parents=True)
        Image.fromarray(PICTURE).save(root / str(number) / name, kind)
    (root / "notes").mkdir()
    for name, text in {"0/cars": "BMW, and other makes", "0/todo": "P1 first", "notes/a.html": "<html><svg >"}.items():
        (root / name).write_text(text)
    (root / "notes/Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0\0")
    for source in (root, shutil.make_archive(root, "zip", root)):
        found = homm.images(source, size=np.int64(16))
        assert found.names == tuple("012345") and len(found.x) == 6 and (found.x.numpy() == PICTURE).all()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("class 0/IM0001", bytes(128) + b"DICM", "DICOM"),
        ("class 0/a", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        ("class 0/a.svg", b'<?xml version="1.0"?>\n<svg xmlns="">', "SVG"),
        ("class 0/a.NEF", b"MM\0*\0\0\0\x08", "camera raw"),
        ("class 0/a.png", b"%!PS-Adobe-3.0 EPSF-3.0\n", "EPS"),
        ("class 2/a.xyz", b"\x07\0\x01", "its folder holds no image"),
    ],
)
def test_an_image_that_cannot_be_read_is_named(name, content, cause, tmp_path):
    (write_glyphs(tmp_path, 2, 1) / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        homm.images(tmp_path)


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("train/cat train/dog Test/cat VALID/dog", "cat dog cat dog"),
        ("all/cat/train all/cat/dev all/dog/train", "cat cat dog"),
        ("cat/train dog/train", "cat dog"),
        ("seg_train/seg_train/cat seg_train/seg_train/dog seg_test/seg_test/cat", "cat dog cat"),
        ("train/cat test/cat more/dog", "cat cat more/dog"),
        ("train/bus train/train test/train", "bus train train"),
        ("rail/train road/bus", "rail/train road/bus"),
        ("bus train test", "bus train test"),
        ("test valid", "test valid"),
        ("train/Greek/character01 test/Latin/character01", "Greek/character01 Latin/character01"),
    ],
)
def test_a_split_is_no_part_of_a_class(folders, classes):
    files = Collection.fromkeys(f"{folder}/1.png" for folder in folders.split())
    assert list(labelled(files, "set").values()) == classes.split()


@pytest.mark.parametrize(
    ("ink", "background"), [((255, 255, 255), 0), ((240, 240, 235), 0), ((0, 0, 0), 255), ((255, 255, 0), 255)]
)
def test_a_drawing_on_a_clear_background_is_visible(ink, background):
    drawn = (PICTURE > 128)[..., None]
    clear = np.dstack([np.broadcast_to(ink, (16, 16, 3)), 255 * drawn]).astype(np.uint8)
    assert (decode([clear], 16, True)[0].transpose(1, 2, 0) == np.where(drawn, ink, background)).all()


def legacy_zip(path, names, encoding):
    class Undeclared(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), 0

    with zipfile.ZipFile(path, "w") as archive:
        for number, (pixels, label) in enumerate(zip(*glyphs(len(names), 3, seed=0), strict=True)):
            Image.fromarray(pixels).save(data := io.BytesIO(), "PNG")
            archive.writestr(Undeclared(f"{names[label]}/{number}.png"), data.getvalue())
    return path


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("猫 狗", "gbk"),
        ("ソファ 表彰台", "cp932"),
        ("кошка собака", "cp866"),
        ("Bär Möwe", "cp437"),
        ("é ≥65", "utf-8"),
    ],
)
def test_the_names_in_a_zip_are_decoded(names, encoding, tmp_path):
    found = homm.images(legacy_zip(tmp_path / "set.zip", names.split(), encoding))
    assert set(found.names) == set(names.split()) and (found.encoding is None) == (encoding == "utf-8")


def test_the_encoding_can_be_given_and_is_named(command, tmp_path):
    archive = legacy_zip(tmp_path / "set.zip", ["แมว", "สุนัข"], "cp874")
    quick = ("--set", "backbone_steps=1", "--set", "width=8", "--encoding", "cp874")
    code, printed = command("images", "fit", archive, "--out", tmp_path / "run", *quick)
    assert code == 0 and "read as cp874" in printed
    out = ("--out", tmp_path / "labels.csv", "--encoding", "cp874")
    assert "read as cp874" in command("images", "predict", tmp_path / "run", archive, "--examples", archive, *out)[1]
    assert set(pd.read_csv(out[1]).label) == {"แมว", "สุนัข"}
    for wrong in ("utf-8", "klingon"):
        with pytest.raises(InputError, match=f"set.zip cannot be read as {wrong}"):
            homm.images(archive, encoding=wrong)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "GIF"])
def test_pillows_limit_neither_applies_nor_changes(kind, tmp_path, monkeypatch):
    Image.fromarray(PICTURE).save(tmp_path / "large", kind, lossless=True, compression="tiff_lzw")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    filters = list(warnings.filters)

    def resize(image):
        assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == (10, filters)
        return np.asarray(image)

    with ThreadPoolExecutor(2) as pool:
        for pixels in pool.map(lambda path: decode([path], 16, False, resize=resize), [tmp_path / "large"] * 4):
            assert (pixels == PICTURE).all()


def test_start_passes_on_the_backbones_shape(tmp_path):
    rows = homm.classes(np.random.default_rng(0).normal(size=(24, 3)), np.arange(24) % 6)
    shape = {"width": 7, "depth": 3, "normalise": False}
    homm.train(rows, "protonet", out=tmp_path / "rows", backbone_steps=1, progress=False, **shape)
    settings = homm.train(rows, "matching", start=tmp_path / "rows", steps=1, progress=False).spec.settings
    assert {name: getattr(settings, name) for name in shape} == shape

    grey = write_glyphs(tmp_path / "grey", 2, 2)
    colour = homm.images(grey, size=16, colour=True)
    homm.train(colour, "protonet", out=tmp_path / "colour", backbone_steps=1, width=4, progress=False)
    assert homm.fit_images(grey, start=tmp_path / "colour", size=16, progress=False).spec.signature.shape == (3, 16, 16)
