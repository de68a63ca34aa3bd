import gzip
import hashlib
import io
import os
import pickle
import struct
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from ntk2st.data import images
from ntk2st.errors import InputError

GREY = np.random.default_rng(0).integers(256, size=(12, 1, 5, 7), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(256, size=(10, 3, 32, 32), dtype=np.uint8)
IDX_NAME = "train-images-idx3-ubyte"


def idx_bytes(pixels):
    return struct.pack(">4I", 2051, len(pixels), *pixels.shape[2:]) + pixels.tobytes()


def binary_batch(pixels):
    return b"".join(bytes([7]) + image.tobytes() for image in pixels)


def python_batch(pixels, order="C"):
    data = np.asarray(pixels.reshape(len(pixels), -1), order=order)
    return pickle.dumps({b"labels": [7] * len(pixels), b"data": data}, protocol=4)


def python2_batch(pixels):
    """The opcodes of the published batches, whose strings Python 3 does not write."""
    size, count = struct.pack("<I", pixels.size), struct.pack("<i", len(pixels))
    return (
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01J%bM\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T%b%btbs." % (count, size, pixels.tobytes())
    )


def batches(encode, suffix):
    parts = enumerate(np.split(COLOUR, 5), start=1)
    files = {f"data_batch_{number}{suffix}": encode(part) for number, part in parts}
    return files | {f"test_batch{suffix}": encode(COLOUR[:2])}


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in reversed(files.items()):
            member = tarfile.TarInfo(f"cifar/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def load(reader, folder, name="MNIST", **changes):
    location = {"folder": str(folder), "download": False, "url": "unused.gz", "md5": ""}
    return reader(name, **location | changes).pixels


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "name",
    [
        IDX_NAME,
        f"{IDX_NAME}.gz",
        "train-images.idx3-ubyte",
        "TRAIN-IMAGES-IDX3-UBYTE.GZ",
        f"MNIST/raw/{IDX_NAME}",
        f"{IDX_NAME}/{IDX_NAME}",
    ],
)
def test_idx_is_found_under_its_usual_names(tmp_path, name, pack):
    write(tmp_path, {name: pack(idx_bytes(GREY)), "t10k-images-idx3-ubyte": idx_bytes(GREY[:2])})
    np.testing.assert_array_equal(load(images.idx, tmp_path), GREY)
    np.testing.assert_array_equal(load(images.idx, tmp_path / name), GREY)


def test_a_torchvision_root_gives_the_set_that_was_asked_for(tmp_path):
    write(tmp_path, {f"FashionMNIST/raw/{IDX_NAME}": idx_bytes(GREY[:3])})
    with pytest.raises(InputError, match=r"no MNIST images.*images\.download=true"):
        load(images.idx, tmp_path)
    write(tmp_path, {f"MNIST/raw/{IDX_NAME}": idx_bytes(GREY)})
    assert len(load(images.idx, tmp_path)) == 12
    assert len(load(images.idx, tmp_path, "Fashion-MNIST")) == 3


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("encode", "suffix"),
    [
        (binary_batch, ".bin"),
        (python_batch, ""),
        (python2_batch, ""),
        (partial(python_batch, order="F"), ""),
    ],
)
def test_cifar_gives_the_training_batches_in_order(tmp_path, encode, suffix, packed):
    files = batches(encode, suffix)
    if packed:
        write(tmp_path, {"cifar-10-binary.tar.gz": archive(files)})
    else:
        write(tmp_path / "cifar-10-batches-bin", files)
    np.testing.assert_array_equal(load(images.cifar, tmp_path), COLOUR)


WHOLE_ARCHIVE = archive(batches(binary_batch, ".bin"))
DAMAGED = {
    "short": (IDX_NAME, idx_bytes(GREY)[:-1], "announces 12 images of 5×7"),
    "short gzip": (IDX_NAME, gzip.compress(idx_bytes(GREY))[:-20], "cut short"),
    "empty": (IDX_NAME, b"", "header"),
    "labels": (IDX_NAME, struct.pack(">2I", 2049, 20) + bytes(20), "header"),
    "short batch": ("data_batch_1.bin", binary_batch(COLOUR)[:-1], "not whole records"),
    "text": ("data_batch_1.bin", b"a" * 3073, "class from 0 to 9"),
    "other pickle": ("data_batch_1", pickle.dumps([1]), "not of a batch"),
    "short archive": ("cifar-10-binary.tar.gz", WHOLE_ARCHIVE[:20_000], "cut short"),
    "other archive": ("cifar-10-binary.tar.gz", archive({"a": b"a"}), "no data_batch"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, case):
    name, content, cause = DAMAGED[case]
    write(tmp_path, {name: content})
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        load(images.idx if name == IDX_NAME else images.cifar, tmp_path)


def test_a_pickle_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write(tmp_path, {"data_batch_1": pickle.dumps({b"data": MakesAFolder()})})
    with pytest.raises(InputError, match="not of a batch"):
        load(images.cifar, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_draw_repeats_no_image_and_spans_zero_to_one():
    numbered = images.Images("numbered", np.arange(256, dtype=np.uint8).reshape(-1, 1, 1, 1))
    assert len(numbered.draw(200, np.random.default_rng(0)).unique()) == 200
    for stock in (numbered, images.digits()):
        rows = stock.draw(5000, np.random.default_rng(0))
        assert (len(rows), rows.min(), rows.max()) == (len(stock.pixels), 0, 1)


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The download settings for an IDX file on a loopback server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    content = gzip.compress(idx_bytes(GREY))
    write(tmp_path / "site", {f"{IDX_NAME}.gz": content})
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{IDX_NAME}.gz"
        yield {"download": True, "url": url, "md5": hashlib.md5(content).hexdigest()}
        server.shutdown()


def test_a_download_happens_only_when_asked_and_only_once(tmp_path, published):
    folder = tmp_path / "new" / "mnist"
    with pytest.raises(InputError, match=r"images\.download=true"):
        load(images.idx, folder, **published | {"download": False})
    assert not folder.exists()
    np.testing.assert_array_equal(load(images.idx, folder, **published), GREY)
    (tmp_path / "site" / f"{IDX_NAME}.gz").unlink()
    np.testing.assert_array_equal(load(images.idx, folder, **published), GREY)


@pytest.mark.parametrize(("key", "cause"), [("md5", "discarded"), ("url", "404")])
def test_a_failed_download_leaves_no_file(tmp_path, published, key, cause):
    with pytest.raises(InputError, match=cause):
        load(images.idx, tmp_path / "mnist", **published | {key: published[key] + "0"})
    assert list((tmp_path / "mnist").iterdir()) == []
