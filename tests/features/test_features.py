import errno
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import SMALL_BERT
from vidcap.core.clip import Clip
from vidcap.core.errors import VidcapError
from vidcap.features.feature_set import FeatureSet, Worker
from vidcap.features.sentences import embed_missing, sentence_store
from vidcap.features.store import Store, keys_of

RESNET = {"type": "image", "model": "timm/resnet18.a1_in1k", "size": 32}
CPU = torch.device("cpu")


def filled(spec, clips, views=0, frames=4):
    features = FeatureSet({"x": spec}, frames, clips, [views] * len(clips), Path(), len(clips))
    features.fill(Worker(CPU))
    return features


def read(features, index, view=0):
    return features.read(np.array([index]), np.array([[view]]))["x"][0, 0].float()


@given(st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=6), min_size=1, max_size=4))
def test_a_store_returns_what_any_writer_added(tmp_path_factory, writes):
    folder = tmp_path_factory.mktemp("store")
    for writer, numbers in [(Store(folder, {}), numbers) for numbers in writes]:  # opened before any has written
        with writer:
            writer.add(keys_of(map(str, numbers))[:, 0], torch.tensor(numbers).view(-1, 1, 1).expand(-1, 2, 3), "test")
    store, added = pickle.loads(pickle.dumps(Store(folder, {}))), sorted({n for numbers in writes for n in numbers})
    assert np.flatnonzero(store.has(keys_of(map(str, range(31))))).tolist() == added
    assert store.read(keys_of(map(str, added)))[:, 0, 1, 2].tolist() == added


def test_a_full_disk_or_a_damaged_shard_loses_nothing_else(tmp_path, monkeypatch):
    def add(name):
        with Store(tmp_path / "store", {}) as store:
            store.add(keys_of([name])[:, 0], torch.ones(1, 2, 3), name)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    add("first")
    with monkeypatch.context() as patch, pytest.raises(VidcapError, match="No space left"):
        patch.setattr("os.fsync", full)
        add("second")
    assert Store(tmp_path / "store", {}).has(keys_of(["first", "second"])).tolist() == [[True], [False]]
    _, shard = sorted((tmp_path / "store").iterdir(), reverse=True)
    shard.write_bytes(shard.read_bytes()[:-4])
    with pytest.raises(VidcapError, match=f"{shard.name}: damaged"):
        Store(tmp_path / "store", {})


def test_caption_embeddings_are_berts_mean_whatever_the_padding():
    from transformers import AutoModel, AutoTokenizer

    store = sentence_store(SMALL_BERT)
    embed_missing(store, ["a dog", "a much longer caption about a cat on a mat"], CPU)
    tokens = AutoTokenizer.from_pretrained(SMALL_BERT)("a dog", return_tensors="pt")
    expected = AutoModel.from_pretrained(SMALL_BERT)(**tokens).last_hidden_state.mean(1)
    torch.testing.assert_close(store.read(keys_of(["a dog"]))[0, 0].float(), expected, atol=2e-3, rtol=2e-3)


ROWS = np.arange(1.0, 9.0)[:, None] * np.ones(3)  # 8 frames, of which 4 are sampled: 2, 4, 6, 8
TWO = [Clip("a", "train", row=0), Clip("b", "train", aliases=("vid2",), row=1)]


def hdf5(name, **datasets):
    with h5py.File(name, "w") as file:
        for key, values in datasets.items():
            file[key] = values
    return name


def imported(file, **options):
    return filled(
        {"type": "imported", "name": "test", "file": file, **options}, TWO, views=len(options.get("view_files", []))
    )


@pytest.mark.parametrize("layout", ["by id", "by alias", "hdf5 by row", "npy by row", "a file a clip"])
def test_imported_layouts(layout):
    Path("folder").mkdir()
    np.save("folder/a.avi.npy", -ROWS)
    np.save("folder/b.npy", ROWS[None])
    np.save("rows.npy", np.stack([-ROWS, ROWS]))
    file = {
        "by id": hdf5("id.h5", a=-ROWS[:3], b=np.concatenate([ROWS, 0 * ROWS])),  # ragged, and padded with zeros
        "by alias": hdf5("alias.h5", a=-ROWS, vid2=ROWS.astype(np.float16)),
        "hdf5 by row": hdf5("rows.h5", feats=np.stack([-ROWS, ROWS])),
        "npy by row": "rows.npy",
        "a file a clip": "folder",
    }[layout]
    features = imported(file, view_files=[hdf5("view.h5", a=ROWS, b=10 * ROWS)])
    assert read(features, 1)[:, 0].tolist() == [2, 4, 6, 8] and read(features, 1, view=1)[:, 0].tolist() == [
        20,
        40,
        60,
        80,
    ]
    assert read(features, 0).max() < 0


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (ROWS * np.nan, "NaN"),
        (ROWS * 0, "all zero"),
        (ROWS - 3, "all-zero frame"),
        (ROWS * 1e6, "beyond fp16"),
        (ROWS[:, :2], "other clips' have"),
        (np.stack([ROWS, ROWS]), "expected"),
        (np.array([b"text"]), "not numbers"),
    ],
)
def test_bad_imported_features_name_the_clip(values, cause):
    with pytest.raises(VidcapError, match=f"f.h5, clip b: .*{cause}"):
        imported(hdf5("f.h5", a=ROWS, b=values))


def test_a_wrong_row_count_and_a_pickle_are_refused():
    np.save("three.npy", np.ones((3, 4)))
    np.save("objects.npy", np.array([{}, {}]), allow_pickle=True)
    for file, cause in (
        ("three.npy", "3 rows, but the data set has 2"),
        ("objects.npy", "pickled objects are refused"),
    ):
        with pytest.raises(VidcapError, match=f"{file}: .*{cause}"):
            imported(file)
