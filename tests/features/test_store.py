import errno
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vidcap.errors import VidcapError
from vidcap.features.store import Store, keys_of


@given(st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=6), min_size=1, max_size=4))
def test_a_store_returns_what_any_writer_added(tmp_path_factory, writes):
    folder = tmp_path_factory.mktemp("store")
    writers = [Store(folder, {}) for _ in writes]  # opened before any has written
    for writer, numbers in zip(writers, writes, strict=True):
        with writer:
            writer.add(keys_of(map(str, numbers))[:, 0], torch.tensor(numbers).view(-1, 1, 1).expand(-1, 2, 3), "test")

    store = pickle.loads(pickle.dumps(Store(folder, {})))
    added = sorted(set().union(*writes))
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
