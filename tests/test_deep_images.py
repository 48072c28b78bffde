"""Images of more than 8 bits give the answers that their 8-bit copies give."""

import json
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from glyphs import SMALL, episode, glyphs
from PIL import Image, ImageOps

import homm
from homm.errors import InputError, RunError
from homm.files.intensity import Window
from homm.files.pictures import decode, window_for


def flawed(x):
    x, rng = x.copy(), np.random.default_rng(0)
    for image in x:
        image.flat[rng.choice(image.size, 2, replace=False)] = 0, 65535
    return x


DEEP = {
    "10-bit": lambda x: x.astype(np.uint16) * 4,
    "12-bit": lambda x: x.astype(np.uint16) * 16,
    "16-bit": lambda x: x.astype(np.uint16) * 257,
    "narrow band": lambda x: (29_000 + x * (2000 / 255)).astype(np.uint16),
    "hot and dead pixels": lambda x: flawed((29_000 + x * (2000 / 255)).astype(np.uint16)),
    "Hounsfield": lambda x: x.astype(np.int16) * 8 - 1000,
    "signed bytes": lambda x: (x.astype(int) - 128).astype(np.int8),
    "32-bit": lambda x: x.astype(np.uint32) * 2**24,
    "degrees": lambda x: (20 + x * (20 / 255)).astype(np.float32),
    "12 of 16 bits as fractions": lambda x: x * (16 / 65535),
}
RAMP = np.add.outer(np.arange(16), np.arange(16) * 16).astype(np.uint8)


@pytest.fixture(scope="module")
def protonet(backbone_run):
    return homm.load(backbone_run)


def shades(seed, each):
    """Three classes that differ only in brightness. At 12 bits, all of the darkest is under 256."""
    labels = np.repeat([0, 1, 2], each)
    noise = np.random.default_rng(seed).integers(0, 15, (len(labels), 16, 16))
    return (120 * labels[:, None, None] + noise).astype(np.uint8), labels


@pytest.mark.parametrize("kind", DEEP)
def test_deep_images_are_classified_as_their_8_bit_copies_are(kind, protonet):
    deep, (x, y, queries, _) = DEEP[kind], episode(0, shots=2)
    task = protonet.adapt(deep(x), y)
    assert (task.predict(deep(queries)) == protonet.adapt(x, y).predict(queries)).all()
    together = task.predict_proba(asked := deep(queries))
    np.testing.assert_allclose(task.predict_proba(asked[3:4]), together[3:4], atol=1e-4)

    (x, y), (queries, truth) = shades(0, 2), shades(1, 4)
    assert (protonet.adapt(deep(x), y).predict(deep(queries)) == truth).all()


@pytest.mark.parametrize("kind", DEEP)
def test_a_tiff_of_any_type_keeps_its_levels(kind, tmp_path):
    tifffile.imwrite(tmp_path / "deep.tif", DEEP[kind](RAMP[None])[0], compression="lzw", byteorder=">")
    errors = np.abs(decode([tmp_path / "deep.tif"], 16, False)[0, 0].astype(int) - RAMP)
    assert np.sort(errors, axis=None)[-3] <= 1


@pytest.mark.parametrize("name", ["a.png", "a.jp2", "a.tif", "planes.tif", "a.ppm"])
def test_16_bit_colour_keeps_its_low_bits(name, tmp_path):
    colour = np.dstack([RAMP, RAMP.T, 255 - RAMP])
    deep, path = 29_000 + colour.astype(np.uint16), tmp_path / name
    if name == "planes.tif":
        tifffile.imwrite(path, deep.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    elif name == "a.ppm":
        path.write_bytes(b"P6 16 16 65535\n" + deep.astype(">u2").tobytes())
    else:
        encode = {"a.png": imagecodecs.png_encode, "a.jp2": imagecodecs.jpeg2k_encode, "a.tif": imagecodecs.tiff_encode}
        path.write_bytes(encode[name](deep))
    assert (decode([path], 16, True)[0] == colour.transpose(2, 0, 1)).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_upright(orientation, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DEEP["16-bit"](RAMP), extratags=[(274, "H", 1, orientation)])
    (image := Image.fromarray(RAMP)).getexif()[274] = orientation
    assert (decode([tmp_path / "a.tif"], 16, False)[0, 0] == np.asarray(ImageOps.exif_transpose(image))).all()


@pytest.mark.parametrize("x", [RAMP, RAMP // 16])
def test_arrays_from_0_to_1_or_255_are_not_stretched(x):
    for same in (x / 255, x.astype(np.float32), x.astype(np.int64), x.astype(np.uint16)):
        assert (decode([same], 16, False)[0, 0] == x).all()
    fractions = np.random.default_rng(0).uniform(0.3, 0.7, (16, 16))
    assert (decode([fractions, 255 * fractions], 16, False) == (255 * fractions).round()).all()


def test_the_window_is_saved_with_the_model_and_with_the_task(tmp_path):
    deep, (x, y, queries, _) = DEEP["narrow band"], episode(0)
    pixels, labels = glyphs(6, 4, seed=0)
    homm.train(homm.images(deep(pixels), labels, size=16), "protonet", out=tmp_path / "run", backbone_steps=2, **SMALL)
    model = homm.load(tmp_path / "run")
    assert model.spec.signature.window == Window((29_000, 31_000), "deep")
    assert model.adapt(deep(x // 2), y).about[0].layout.window == model.spec.signature.window

    task = model.adapt(DEEP["Hounsfield"](x), y)
    assert task.about[0].layout.window == Window((-1000, 1040), "deep")
    task.save(tmp_path / "task")
    asked = DEEP["Hounsfield"](queries)
    assert (model.load_task(tmp_path / "task").predict_proba(asked) == task.predict_proba(asked)).all()

    settings = json.loads((path := tmp_path / "run/settings.json").read_text())
    path.write_text(json.dumps(settings | {"window": {"limits": [0, 9], "depth": "deep"}}))
    with pytest.raises(RunError):
        homm.load(tmp_path / "run")


def test_each_task_of_a_batch_has_its_own_window(protonet):
    x, y, queries, _ = episode(0)
    tasks = protonet.adapt_many([(x * 16.0, y), (x * 12.0, y)])
    alone = [task.predict_proba(queries * 12.0) for task in tasks]
    np.testing.assert_allclose(tasks.predict_proba(iter(queries * 12.0)), alone, atol=1e-4)
    np.testing.assert_allclose(tasks.predict_proba([queries * 12.0] * 2), alone, atol=1e-4)


def test_queries_on_another_scale_are_refused_unless_it_is_known(protonet):
    x, y, queries, _ = episode(0)
    task, full = protonet.adapt(x, y), DEEP["16-bit"]
    assert (task.predict_proba(full(queries)) == task.predict_proba(queries)).all()
    assert (protonet.adapt(full(x), y).predict_proba(queries) == task.predict_proba(queries)).all()
    for kind in ("12-bit", "narrow band", "Hounsfield", "degrees"):
        with pytest.raises(InputError, match=r"Image 0 has values from .* one scale"):
            task.predict(DEEP[kind](queries))
        with pytest.raises(InputError, match="Image 0 is an 8-bit image, and the examples are deep"):
            protonet.adapt(DEEP[kind](x), y).predict(queries)
    for other in (queries / 255, DEEP["32-bit"](queries)):
        with pytest.raises(InputError, match="one scale"):
            protonet.adapt(DEEP["12-bit"](x), y).predict(other)


def test_a_dead_line_a_missing_value_and_a_blank_frame_do_not_move_the_window():
    frames = np.stack([DEEP["degrees"](RAMP)] * 50)
    frames[:, :, 7], frames[:, 3, 3], frames[0] = -273, np.nan, 0
    np.testing.assert_allclose(window_for(frames).limits, (20, 40))


def test_a_run_without_a_window_reads_deep_images_too():
    model, (x, y, queries, _) = homm.load(Path(__file__).parent / "saved/format-1/images-protonet"), episode(0)
    expected = model.adapt(x, y).predict_proba(queries)
    for deep in (DEEP["12-bit"], DEEP["16-bit"], DEEP["degrees"]):
        np.testing.assert_allclose(model.adapt(deep(x), y).predict_proba(deep(queries)), expected, atol=1e-4)
