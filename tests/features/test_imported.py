from pathlib import Path

import numpy as np
import pytest
import torch

from tests.features.test_extraction import BRIGHTNESS, filled, noise_clips, read
from vidcap.core.clip import Clip
from vidcap.errors import VidcapError

ROWS = np.arange(1.0, 9.0)[:, None] * np.ones(3)  # 8 frames, of which 4 are sampled: 2, 4, 6, 8
TWO = [Clip("a", "train", row=0), Clip("b", "train", aliases=("vid2",), row=1)]


def hdf5(name, **datasets):
    h5py = pytest.importorskip("h5py")
    with h5py.File(name, "w") as file:
        for key, values in datasets.items():
            file[key] = values
    return name


def imported(file, **options):
    spec = {"type": "imported", "name": "test", "file": file, **options}
    return filled(spec, TWO, views=len(options.get("view_files", [])))


def test_views_that_have_no_file_are_computed_only_where_the_source_allows_it():
    clips = noise_clips(2)
    computed = filled(BRIGHTNESS, clips, views=2)
    plain = {clip.id: read(computed, index).numpy() + 1 for index, clip in enumerate(clips)}
    spec = BRIGHTNESS | {"file": hdf5("plain.h5", **plain)}
    with pytest.raises(VidcapError, match="imported with 0 `view_files`"):
        filled(spec, clips, views=2)
    mixed = filled(spec | {"compute_if_absent": True}, clips, views=2)
    assert torch.equal(read(mixed, 1, view=2), read(computed, 1, view=2))
    torch.testing.assert_close(read(mixed, 1), read(computed, 1) + 1, atol=0.1, rtol=0)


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
    assert read(features, 1)[:, 0].tolist() == [2, 4, 6, 8]
    assert read(features, 1, view=1)[:, 0].tolist() == [20, 40, 60, 80]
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
