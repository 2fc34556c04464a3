"""What all data sets share: from a list of clips to features and loaders."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, ClassVar, Protocol, cast

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, DistributedSampler

from vidcap.core.batch import Batch, Clips, DataInfo, DataSummary, Needs
from vidcap.core.clip import Clip
from vidcap.core.devices import default_device
from vidcap.core.files import cache_dir, data_dir
from vidcap.core.parts import Spec
from vidcap.data_modules import selection
from vidcap.data_modules.batches import CaptionPacker, PlainBatches, TrainingBatches, shown
from vidcap.data_modules.content import content_hashes
from vidcap.data_modules.corpus import Corpus
from vidcap.data_modules.download import writable
from vidcap.data_modules.loading import BatchCounter, ReadAhead
from vidcap.errors import require, require_at_least
from vidcap.features.feature_set import FeatureSet, Worker
from vidcap.features.sources import as_available, make_recipes, reads_videos, without_files
from vidcap.features.store import Store
from vidcap.features.texts import embed_missing, sentence_store
from vidcap.metrics.scoring import check_language
from vidcap.text.languages import language_code
from vidcap.text.tokenizer import Tokenizer
from vidcap.text.vocabulary import SPECIAL_WORDS, check_spaces, check_vocabulary, learn_vocabulary

log = logging.getLogger(__name__)


class HasNeeds(Protocol):
    @property
    def needs(self) -> Needs: ...


class CaptionDataModule(pl.LightningDataModule):
    """Base class of the data sets.

    It learns of its method's `Needs` before it prepares any features, and gives the method a `summary` afterwards.
    Once the method has built its network, it calls `start_batches`.

    Args:
        root: The data set's folder. By default, its name under VIDCAP_DATA.
        language: Of the captions, as an ISO 639 code.
        features: The feature sources, by name. By default, SigLIP on every frame.
        frames: Frames sampled from each clip.
        views: AutoAugment views kept for each training clip (K). Computed only if the method uses them.
        batch_size: Labelled samples a step on each process. A sample is a clip with one caption.
        captions_per_clip: Batch a clip's captions in groups of this size, which share its encoding.
        steps_per_epoch: By default, an epoch is one pass over the labelled samples.
        eval_batch_size: Clips captioned at once.
        min_word_count: Words rarer than this in the labelled training captions are unknown.
        max_words: Captions are cut to this many tokens, in training and in search.
        max_missing: Stop if more than this share of a split's clips is absent or unreadable.
        train_list: A file naming the training clips to use. Validation and test clips in it are refused.
        labelled_clips: Keep the captions of this many training clips; the rest become unlabelled.
        split_seed: Seeds the labelled subset and any held-out share, apart from the run's seed.
        unlabelled: More unlabelled clips: folders of videos, or data sets such as `{type: vatex}`.
        unlabelled_batch_size: Unlabelled clips a step on each process.
        num_workers: Threads that prepare batches ahead. Results do not depend on it.
        lighter: A cheaper experiment to suggest when features must be extracted.
        subwords: Learn up to this many word pieces in place of whole words, as scripts without spaces need.
    """

    folder_name: ClassVar[str] = "data"  # of the default folder
    word_rules: ClassVar[int] = 2  # their version in `vidcap.text.words`

    def __init__(
        self,
        root: str | None = None,
        language: str = "en",
        features: dict[str, Spec | None] | None = None,
        frames: int = 16,
        views: int = 0,
        batch_size: int = 64,
        captions_per_clip: int = 1,
        steps_per_epoch: int | None = None,
        eval_batch_size: int = 128,
        min_word_count: int = 5,
        max_words: int = 30,
        max_missing: float = 0.05,
        train_list: str | None = None,
        labelled_clips: int | None = None,
        split_seed: int = 0,
        unlabelled: list[Spec] | None = None,
        unlabelled_batch_size: int = 400,
        num_workers: int = 0,
        lighter: str | None = None,
        subwords: int | None = None,
    ) -> None:
        super().__init__()
        require_at_least(0, views=views, max_missing=max_missing, num_workers=num_workers, split_seed=split_seed)
        require_at_least(1, frames=frames, batch_size=batch_size, captions_per_clip=captions_per_clip)
        require_at_least(1, steps_per_epoch=steps_per_epoch, eval_batch_size=eval_batch_size, max_words=max_words)
        require_at_least(1, labelled_clips=labelled_clips, unlabelled_batch_size=unlabelled_batch_size)
        require_at_least(1, subwords=subwords)
        self.root = Path(root).expanduser().absolute() if root else data_dir() / self.folder_name
        self._features = {k: v for k, v in (features or {"appearance": "image"}).items() if v is not None}
        require(self._features, "data.features names no source")
        make_recipes(self._features, frames)  # refuses a bad source before any long work
        self.language, self.subwords = language_code(language), subwords
        self.frames, self.views = frames, views
        self.batch_size, self.captions_per_clip = batch_size, captions_per_clip
        self.steps_per_epoch, self.eval_batch_size = steps_per_epoch, eval_batch_size
        self.min_word_count, self.max_words, self.max_missing = min_word_count, max_words, max_missing
        self.train_list, self.labelled_clips, self.split_seed = train_list, labelled_clips, split_seed
        self.unlabelled_batch_size, self.num_workers, self.lighter = (unlabelled_batch_size, num_workers, lighter)
        self.pools = [self._pool(spec) for spec in unlabelled or []]
        self.seed = torch.initial_seed() % (1 << 32)
        self.learner: HasNeeds | None = None  # the method, where there is no Trainer to name it
        self.all_for_test = False  # set before `setup`: clips that the data gives no split are all test clips
        self.sentences: Store | None = None
        self._ready: tuple[str, ...] = ()  # the splits that have features, for `_needs`
        self._needs = Needs()
        self._summary: DataSummary | None = None
        self._packer: CaptionPacker | None = None
        self._counter = BatchCounter()

    def read_clips(self) -> list[Clip]:
        """Every clip of the data set, with its split, captions and video file."""
        raise NotImplementedError

    def download(self) -> None:
        """Fetch whatever `read_clips` needs and cannot find. One process calls it, on every run."""

    @property
    def is_public(self) -> bool:
        """Whether it is a published benchmark as it stands, which keeps its split and whose frames may be shown."""
        return False

    @property
    def features(self) -> dict[str, Spec]:
        return {name: as_available(spec, self.root) for name, spec in self._features.items()}

    @property
    def needs_videos(self) -> bool:
        return any(map(reads_videos, self.features.values()))

    @property
    def folders(self) -> tuple[Path, Path]:
        """Where files may be: the root, and the place for downloads when that is read-only."""
        return self.root, cache_dir() / "downloads" / self.folder_name

    @property
    def download_folder(self) -> Path:
        return self.folders[0 if writable(self.root) else 1]

    def find(self, *patterns: str) -> list[Path]:
        """The files that match the first pattern that any matches, up to two folders down."""
        for pattern in patterns:
            for folder in self.folders:
                for depth in ("", "[!.]*/", "[!.]*/*/"):
                    if found := sorted(folder.glob(depth + pattern)):
                        return found
        return []

    def _pool(self, spec: Spec) -> "CaptionDataModule":
        from vidcap.data_modules.pools import build_pool  # imports this module's subclasses

        computed = {name: without_files(source) for name, source in self.features.items()}
        return build_pool(spec, computed, self.frames)

    def _wanted(self) -> Needs:
        if self.learner is not None:
            return self.learner.needs
        require(self.trainer, "give the data module to a Trainer, or set its `learner` to the method")
        assert self.trainer
        return cast(HasNeeds, self.trainer.lightning_module).needs

    @property
    def _worker(self) -> Worker:
        if self.trainer is None:
            return Worker(default_device())
        strategy = self.trainer.strategy
        return Worker(strategy.root_device, self.trainer.global_rank, self.trainer.world_size, strategy.barrier)

    def prepare_data(self) -> None:
        self.download()
        if self._wanted().unlabelled:
            for pool in self.pools:
                pool.download()

    def setup(self, stage: str) -> None:
        needs = self._wanted()
        splits = {"fit": ("train", "val", "test"), "validate": ("val",)}.get(stage, ("test",))
        if stage in ("fit", "decode") and not needs.training:
            splits = ("val", "test")
        if stage == "fit" and needs.unlabelled:
            splits += ("unlabelled",)
        if set(splits) <= set(self._ready) and needs == self._needs:
            return
        self.corpus = Corpus(self._feature_sets(splits, needs), self.max_missing, self._worker, self.lighter)
        self.left_out += self.corpus.copies_left_out
        for split in splits:
            remedy = "; set data.labelled_clips or data.unlabelled" if split == "unlabelled" else ""
            optional = stage == "decode" or (stage == "fit" and split == "test")
            require(self.corpus.splits[split] or optional, f"{self.root}: no {split} clips{remedy}")
        if needs.sentence_model:
            self._embed_captions(needs.sentence_model)
        log.info("Clips: %s", ", ".join(f"{len(self.corpus.splits[split]):,} {split}" for split in splits))
        self._ready, self._needs, self._summary = splits, needs, None

    def _own_clips(self, listed: list[Clip]) -> list[Clip]:
        clips = selection.with_captions(listed)
        if self.train_list:
            clips = selection.keep_listed(clips, Path(self.train_list))
        if self.labelled_clips:
            clips = selection.keep_labelled(clips, self.labelled_clips, self.split_seed)
        check_language([text for clip in clips for text in clip.captions[:1]], self.language, self.root)
        return clips

    def _feature_sets(self, splits: tuple[str, ...], needs: Needs) -> list[tuple[str, FeatureSet]]:
        views = {split: self._stored_views(split, needs) for split in splits}
        listed = self.read_clips()
        own = self._own_clips(listed)
        self._training = {clip.id: clip.captions for clip in own if clip.split == "train"}
        if needs.vocabulary and "train" in splits:
            check_spaces([text for texts in self._training.values() for text in texts], self.language, self.subwords)
        members = [(self, listed, [clip for clip in own if clip.split in splits])]
        for pool in self.pools if "unlabelled" in splits else ():
            pooled = pool.read_clips()
            members.append((pool, pooled, selection.as_pool(pooled)))
        sets, self.left_out = [], 0
        for data, everything, used in members:
            kept = selection.without_leaks(used, listed, str(data.root))
            self.left_out += len(used) - len(kept)
            counts = [views[clip.split] for clip in kept]
            features = FeatureSet(data.features, data.frames, kept, counts, data.root, data.rows(everything))
            sets.append((str(data.root), features))
        return sets

    def _stored_views(self, split: str, needs: Needs) -> int:
        drawn = {"train": needs.views, "unlabelled": needs.unlabelled_views}.get(split, 0)
        least = int(split == "unlabelled") if drawn is None else drawn
        remedy = "raise it, or set model.augmentation=random_drop" if split == "unlabelled" else "raise it"
        require(
            least <= self.views,
            f"the method draws {least} or more augmented views a step, but data.views is {self.views}; {remedy}",
        )
        return 0 if drawn == 0 else self.views

    def rows(self, clips: list[Clip]) -> int:
        """How many rows a feature file that is indexed by row must have."""
        return len(clips)

    def _embed_captions(self, model: str) -> None:
        captions = []
        for name, split in self.corpus.splits.items():
            for clip in split.clips:
                captions += clip.captions if name == "train" else shown(clip)
        self.sentences = sentence_store(model)
        worker = self._worker
        embed_missing(self.sentences, captions, worker.device, worker.rank, worker.count)
        worker.barrier()
        self.sentences.refresh()

    def inputs(self) -> dict[str, str]:
        """Digests of all that `setup` read, by which a run knows that its data has changed."""
        return {f"{split} clips": value for split, value in self.corpus.fingerprints().items()}

    def account(self) -> dict[str, Any]:
        """Which clips `setup` left out, in plain values."""
        account: dict[str, Any] = {"missing": self.corpus.missing}
        if unlabelled := self.corpus.splits["unlabelled"]:
            account["unlabelled"] = {"clips": len(unlabelled), "left_out": self.left_out}
        return account

    def training_references(self) -> dict[str, list[str]]:
        return {clip.id: clip.captions for clip in self.corpus.splits["train"].clips} or self._training

    @property
    def stores(self) -> dict[str, Store]:
        return self.corpus.main.stores

    def outline(self) -> DataInfo:
        """What is known before any clip is read. The vocabulary and sizes are placeholders."""
        recipes = make_recipes(self.features, self.frames)
        sizes = dict.fromkeys(recipes, 1 << 14)
        tokenizer = (
            {"type": "subwords", "merges": []} if self.subwords else {"type": "words", "version": self.word_rules}
        )
        return DataInfo([*SPECIAL_WORDS], self.language, self.max_words, self.frames, recipes, sizes, 0, tokenizer)

    def describe(self) -> DataInfo:
        sizes = {name: store.shape[-1] if store.shape else 0 for name, store in self.stores.items()}
        info = DataInfo([], self.language, self.max_words, self.frames, self.corpus.main.recipes, sizes)
        if self.sentences and self.sentences.shape:
            info.sentence_size = self.sentences.shape[-1]
        if self._needs.vocabulary:
            captions = [text for texts in self.training_references().values() for text in texts]
            vocabulary = learn_vocabulary(
                captions, self.language, self.max_words, self.min_word_count, self.word_rules, self.subwords
            )
            if "train" in self._ready:
                check_vocabulary(vocabulary, captions, self.min_word_count)
            info.words, info.tokenizer = vocabulary.words, vocabulary.spec()
        return info

    def summary(self) -> DataSummary:
        """All that a method may know of the splits that `setup` prepared."""
        if self._summary is None:
            hashes = {name: content_hashes(self.corpus.splits[name]) for name in self._ready}
            references = self.training_references()
            self._summary = DataSummary(self.describe(), self.epoch_length, references, hashes, self.plain_batches)
        return self._summary

    def start_batches(self, tokenizer: Tokenizer, first: int = 0) -> None:
        """From now on, pack captions with this tokenizer, and train from the batch with this number."""
        self._packer = CaptionPacker(tokenizer, self.sentences, self.frames)
        self._counter.next = first

    def plain_batches(self, split: str) -> Iterator[Batch]:
        batches = PlainBatches(self.corpus.splits[split], self.eval_batch_size, self._packer)
        return (batches[number] for number in range(len(batches)))

    def augmented_clips(self, ids: Collection[str], views: int, device: torch.device) -> Iterator[Clips]:
        """Any clips with augmented views, which held-out ones have for analysis only."""
        listed = self.read_clips()
        clips = [clip for clip in listed if clip.id in ids]
        features = FeatureSet(self.features, self.frames, clips, [views] * len(clips), self.root, self.rows(listed))
        split = Corpus([(str(self.root), features)], 0, Worker(device), None).splits[clips[0].split]
        for indices in np.array_split(np.arange(len(split)), -(-len(split) // self.eval_batch_size)):
            yield split.read(indices, np.tile(np.arange(1, views + 1), (len(indices), 1)))

    @property
    def epoch_length(self) -> int:
        samples = sum(len(clip.captions) for clip in self.corpus.splits["train"].clips)
        return self.steps_per_epoch or -(-samples // (self.batch_size * self._worker.count))

    def train_dataloader(self) -> DataLoader:
        if not self._needs.training:
            return DataLoader([])  # type: ignore[arg-type]
        assert self._packer, "call start_batches first"
        worker = self._worker
        batches = TrainingBatches(
            self.corpus.splits,
            self._packer,
            self._needs,
            views=self.views,
            batch_size=self.batch_size,
            unlabelled_batch_size=self.unlabelled_batch_size,
            captions_per_clip=self.captions_per_clip,
            warmup=self._needs.warmup(self.epoch_length),
            seed=self.seed,
            rank=worker.rank,
            processes=worker.count,
        )
        self._counter.epoch_length = self.epoch_length
        ahead = ReadAhead(batches, self.epoch_length, self.num_workers, worker.device)
        return DataLoader(ahead, batch_size=None, sampler=self._counter, generator=torch.Generator())

    def _evaluation_loader(self, split: str) -> DataLoader:
        worker = self._worker
        batches = PlainBatches(self.corpus.splits[split], self.eval_batch_size, self._packer)
        sampler: DistributedSampler = DistributedSampler(batches, worker.count, worker.rank, shuffle=False)
        pin = worker.device.type == "cuda"
        return DataLoader(batches, batch_size=None, sampler=sampler, pin_memory=pin, generator=torch.Generator())

    def val_dataloader(self) -> DataLoader:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> DataLoader:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> DataLoader:
        return self._evaluation_loader("test")
