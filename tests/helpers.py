"""Tiny models, batches, videos and runs."""

import itertools
import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch

from vidcap.core.batch import Batch, Captions, Clips, DataInfo

REPOSITORY = Path(__file__).parents[1]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SMALL_BERT = "sentence-transformers/all-MiniLM-L6-v2"
SIGLIP = "google/siglip-base-patch16-224"
BACKBONE = "{type: image, model: timm/resnet18.a1_in1k, size: 32}"
SMALL = [f"data.features.appearance={BACKBONE}", "data.frames=4", "model.width=16", "data.num_workers=0"]
TINY = [*SMALL, "data.train_clips=12", "data.held_out_clips=7", "data.batch_size=16", "trainer.max_epochs=2"]
TINY_SEMI = [*TINY, "data.labelled_clips=6", "model.warmup_epochs=1"]
EXAMPLE = REPOSITORY / "tests" / "formats" / "v1_methods"  # see the fixture `example`
EXAMPLE_DATA = {
    "root": "clips",
    "features": {"appearance": {"type": "image", "model": "siglip", "size": 16}},
    "frames": 3,
    "min_word_count": 1,
    "max_words": 8,
}


def data_info(words=12, size=6, frames=5, max_words=6, sentence_size=7):
    vocabulary = ["<end>", "<unk>", *(f"w{index}" for index in range(words - 2))]
    return DataInfo(vocabulary, "en", max_words, frames, {"x": {"type": "image"}}, {"x": size}, sentence_size)


def built(method, info=None, seed=0, **options):
    torch.manual_seed(seed)
    module = method(**{"width": 8, "dropout": 0.0, **options})
    module.build(info or data_info())
    if grounding := module.captioner.grounding:
        grounding.fit(torch.randn(len(grounding.words), 6), [random_clips(9, 1, seed=9).to("cpu")])
        for gate in module.captioner.gates:
            gate.reset_parameters()
    return module.to(DEVICE)


def random_clips(count, views, seed=0):
    features = torch.randn(count, views, 5, 6, generator=torch.Generator().manual_seed(seed)).half()
    return Clips([f"clip{index}" for index in range(count)], {"x": features}).to(DEVICE)


def random_batch(views=1, seed=0):
    """A batch in which captions share clips and differ in length; and its sequences, clips and embeddings."""
    random = np.random.default_rng(seed)
    clip = [2, 0, 1, 1, 0, 3]
    sequences = [[*random.integers(1, 12, length).tolist(), 0] for length in (2, 6, 1, 4, 4, 3)]
    embeddings = torch.tensor(random.normal(size=(6, 7))).float()
    captions = Captions.pack(sequences, clip)
    captions.embeddings = embeddings[captions.order]
    return Batch(random_clips(4, views, seed), captions).to(DEVICE), sequences, clip, embeddings.to(DEVICE)


def gradients(module, loss):
    named = {name: p for name, p in module.named_parameters() if p.requires_grad}
    return dict(zip(named, torch.autograd.grad(loss, list(named.values())), strict=True))


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=2e-4, atol=2e-5)


def grey_frames(count, width=64, height=48):
    """Frame i is the grey level 2 * i."""
    return [np.full((height, width, 3), 2 * index % 256, np.uint8) for index in range(count)]


def write_video(path, frames, codec="libx264", pixels="yuv420p", times=None, rotation=0, options=None, settings=None):
    """`times` are in milliseconds. `options` are the container's, and `settings` the codec's."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(Path(path).absolute()), "w", options=options) as container:
        stream = container.add_stream(codec, 25, settings, width=frames[0].shape[1], height=frames[0].shape[0])
        stream.pix_fmt = pixels
        if rotation:
            stream.set_display_rotation(rotation)
        if times:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        for index, array in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(array))
            if times:
                frame.pts, frame.time_base = times[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def joined_clips(clips, path, seconds=4, size=(320, 240)):
    """The first seconds of each, one after another at 25 frames a second. Returns the times of the joins."""
    frames, joins = [], []
    for clip in clips:
        with av.open(str(clip)) as container:
            decoded = itertools.islice(container.decode(video=0), 25 * seconds)
            frames += [frame.reformat(*size, "rgb24").to_ndarray() for frame in decoded]
        joins.append(len(frames) / 25)
    write_video(path, frames, settings={"preset": "veryfast"})
    return joins[:-1]


def noise_video(path, seed):
    blocks = np.random.default_rng(seed).integers(0, 255, (4, 4, 4, 3), np.uint8)
    return write_video(path, list(blocks.repeat(8, 1).repeat(8, 2)), "mpeg4")


def user_folder(root, clips=8, splits=None):
    """Videos with a captions.csv."""
    rows = []
    for index in range(clips):
        noise_video(Path(root, f"clip{index}.mp4"), index)
        caption = f"a {['cat', 'dog', 'bird'][index % 3]} is {['running', 'eating'][index % 2]} outside"
        rows.append(f"clip{index}.mp4,{caption}" + (f",{splits[index]}" if splits else ""))
    Path(root, "captions.csv").write_text("\n".join(["video,caption" + ",split" * bool(splits), *rows]))
    return Path(root)


def tiny_image_text_model(folder="siglip"):
    """SigLIP's class and tokenizer, with random weights, for 32 px frames."""
    from transformers import AutoTokenizer, SiglipConfig, SiglipModel

    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    SiglipModel(SiglipConfig(text_config=small, vision_config=small | {"image_size": 32})).save_pretrained(folder)
    AutoTokenizer.from_pretrained(SIGLIP).save_pretrained(folder)
    Path(folder, "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    return folder


def load(path):
    return json.loads(Path(path).read_text())


def weights(run, name="last"):
    return torch.load(Path(run, f"checkpoints/{name}.ckpt"), weights_only=True)["state_dict"]


def same_weights(first, second):
    ours, theirs = weights(first), weights(second)
    return ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)


def command(*arguments):
    return [sys.executable, "-m", "vidcap", *map(str, arguments)]


def in_subprocess(*arguments, **options):
    done = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done
