"""The layouts of features that people have. Every value of the nth clip is n."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from vidcap.core.clip import Clip
from vidcap.errors import VidcapError
from vidcap.features.importers import FeatureFile, ImportOptions

IDS = ("cook", "dogs", "song")
ARRAYS = {name: np.full((6, 4), number, np.float32) for number, name in enumerate(IDS, 1)}
TABLE = np.stack(list(ARRAYS.values()))


def hdf5(datasets, name="f.h5"):
    h5py = pytest.importorskip("h5py")
    with h5py.File(name, "w") as file:
        for key, values in datasets.items():
            file[key] = values
    return name


def saved(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".npz"):
        np.savez(name, **content)
    elif name.endswith(".pt"):
        torch.save(content, name)
    elif name.endswith(".safetensors"):
        save_file(content, name)
    elif name.endswith(".h5"):
        hdf5(content, name)
    else:
        np.save(name, content)
    return name


def folder(pattern, content=lambda array: array):
    for name, array in ARRAYS.items():
        saved(f"features/{pattern.format(name)}", content(array))
    return "features"


def values(path, ids=IDS, **options):
    """The one value of each clip's features."""
    file = FeatureFile(Path(path), len(ids), ImportOptions.of(options))
    places = file.locate([Clip(name, "train", row=row) for row, name in enumerate(ids)])
    features = [file.read(place, name, 2) for name, place in places.items()]
    assert all(each.shape == (2, 4) for each in features)
    return [each.unique().item() for each in features]


def ten_crops(array):
    return array[:, None] + np.linspace(-9, 9, 10)[:, None]


LAYOUTS = {
    "npz": (lambda: folder("{}.npz", lambda a: {"features": a, "fps": 25}), {}),
    "pt": (lambda: folder("{}.pt", lambda a: torch.tensor(a).bfloat16().requires_grad_()), {}),
    "pt of a dict": (lambda: folder("{}.mp4.pt", lambda a: {"x": torch.tensor(a), "name": "x"}), {}),
    "h5 a clip": (lambda: folder("{}.h5", lambda a: {"x": a}), {}),
    "npy beside pt": (lambda: folder("{}.pt", lambda a: torch.tensor(-a)) and folder("{}.npy"), {}),
    "two arrays": (lambda: folder("{}.npz", lambda a: {"flow": -a, "rgb": a}), {"key": "rgb"}),
    "suffixed": (lambda: folder("{}_flow.npy", np.negative) and folder("{}_rgb.npy"), {"pattern": "{id}_rgb.npy"}),
    "a folder a clip": (lambda: folder("train/{}/rgb.npy"), {"pattern": "{id}/rgb"}),
    "ten crops": (lambda: folder("{}.npy", ten_crops), {"average_axis": 1}),
    "maps": (lambda: folder("{}.npy", lambda a: np.tile(a[..., None, None], (2, 2))), {"average_axis": [2, 3]}),
    "pooled maps": (lambda: folder("{}.npy", lambda a: a[..., None, None]), {}),
    "one npz": (lambda: saved("f.npz", ARRAYS), {}),
    "one pt": (lambda: saved("f.pt", {name: torch.tensor(a) for name, a in ARRAYS.items()}), {}),
    "one safetensors": (lambda: saved("f.safetensors", ARRAYS), {}),
    "pt by row": (lambda: saved("f.pt", torch.tensor(TABLE)), {}),
    "groups": (lambda: hdf5({f"{name}/features": a for name, a in ARRAYS.items()}), {}),
    "in one group": (lambda: hdf5({f"train/{name}": a for name, a in ARRAYS.items()}), {}),
    "row names": (lambda: hdf5({str(row): a for row, a in enumerate(TABLE)}), {}),
    "row names from 1": (lambda: hdf5({f"{row:03}": a for row, a in enumerate(TABLE, 1)}), {}),
    "prefixed rows": (lambda: hdf5({f"video{row}": a for row, a in enumerate(TABLE)}), {"pattern": "video{row}"}),
    "table with ids": (lambda: hdf5({"x": TABLE[::-1], "video_ids": np.array(IDS[::-1], "S")}), {}),
    "npz with ids": (lambda: saved("f.npz", {"x": TABLE[::-1], "y": TABLE, "names": IDS[::-1]}), {"key": "x"}),
    "two tables": (lambda: hdf5({"flow": -TABLE, "rgb": TABLE}), {"key": "rgb"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_clip_gets_its_own_features(layout):
    write, options = LAYOUTS[layout]
    assert values(write(), **options) == [1, 2, 3]


@pytest.mark.parametrize(
    ("layout", "remedy"),
    [
        ("two arrays", "`key: flow`"),
        ("suffixed", "`pattern: '{id}_rgb.npy'`"),
        ("a folder a clip", "`pattern: '{id}/rgb.npy'`"),
        ("ten crops", "`average_axis: 1`"),
    ],
)
def test_a_refusal_names_the_option(layout, remedy):
    with pytest.raises(VidcapError) as refusal:
        values(LAYOUTS[layout][0]())
    assert remedy in str(refusal.value)


def test_numbers_that_may_be_ids_or_rows():
    path = hdf5({str(row): array for row, array in enumerate(TABLE)})
    assert values(path, ids=("2", "1", "0")) == [3, 2, 1]
    with pytest.raises(VidcapError, match="by id or by row"):
        values(path, ids=("1", "2", "3"))
    assert values(path, ids=("1", "2", "3"), pattern="{row}") == [1, 2, 3]
    assert values(path, ids=("1", "2", "3"), pattern="{id}") == [2, 3]


def test_options_that_change_values_change_the_keys():
    path = Path(LAYOUTS["two arrays"][0]())
    names = set()
    for options in ({}, {"key": "rgb"}, {"key": "flow"}, {"key": "rgb", "average_axis": 0}):
        file = FeatureFile(path, 3, ImportOptions.of(options))
        names.add(file.content_names(file.locate([Clip("cook", "train")]))["cook"])
    assert len(names) == 4


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("name", ["cook.pt", "cook.npz"])
def test_pickled_objects_are_refused_unrun(name):
    saved(f"features/{name}", {"x": Trap()})
    with pytest.raises(VidcapError, match=r"(?i)pickle"):
        values("features")
    assert not Path("ran").exists()


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".pt", ".safetensors", ".h5"])
@pytest.mark.parametrize("content", [b"", b"not features", b"PK\x03\x04 cut short"])
def test_a_damaged_file_is_named(suffix, content):
    Path(f"f{suffix}").write_bytes(content)
    with pytest.raises(VidcapError, match=f"^f{suffix}"):
        values(f"f{suffix}")


@pytest.mark.parametrize("options", [{"pattern": "_rgb"}, {"average_axis": "crops"}, {"average_axis": 5}])
def test_an_impossible_option_is_named(options):
    with pytest.raises(VidcapError, match=next(iter(options))):
        values(folder("{}.npy"), **options)


def test_an_array_without_ids_is_paired_with_a_users_clips_only_on_request():
    np.save("all.npy", np.ones((2, 3)))
    clips = [Clip(name, "train", row=row, has_standard_row=False) for row, name in enumerate("ab")]
    with pytest.raises(VidcapError, match="by_row: true"):
        FeatureFile(Path("all.npy"), 2).locate(clips)
    assert FeatureFile(Path("all.npy"), 2, ImportOptions.of({"by_row": True})).locate(clips) == {"a": 0, "b": 1}
