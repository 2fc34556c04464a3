"""What all data sets share: from a list of clips to features and loaders."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Literal, Protocol, cast

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, DistributedSampler

from vidcap.core.batch import Batch, Clips, DataInfo, DataSummary, Needs
from vidcap.core.clip import Clip
from vidcap.core.devices import default_device
from vidcap.core.files import cache_dir, data_dir
from vidcap.core.parts import Spec
from vidcap.core.progress import Cost
from vidcap.core.sizes import auto_batch_size
from vidcap.data_modules import leaks, selection
from vidcap.data_modules.batches import BatchCounter, CaptionPacker, PlainBatches, ReadAhead, TrainingBatches, shown
from vidcap.data_modules.corpus import Corpus
from vidcap.data_modules.download import NotDownloaded, download, writable
from vidcap.errors import require, require_at_least
from vidcap.features.feature_set import FeatureSet, Worker
from vidcap.features.sources import as_available, make_recipes, reads_videos, without_files
from vidcap.features.store import Store
from vidcap.features.texts import embed_missing, forecast_sentences, pretrained_length, sentence_store
from vidcap.metrics.scoring import check_language
from vidcap.text.languages import language_code
from vidcap.text.tokenizer import Tokenizer
from vidcap.text.vocabulary import (
    SPECIAL_WORDS,
    USUAL_LENGTH,
    check_spaces,
    check_vocabulary,
    learn_vocabulary,
    repeatable_words,
)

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
        batch_size: Labelled samples a step on each process. A sample is a clip with one caption. `auto`
            grows with the number of training captions, and is shared among the processes.
        captions_per_clip: Batch a clip's captions in groups of this size, which share its encoding.
        steps_per_epoch: By default, an epoch is one pass over the labelled samples.
        eval_batch_size: Clips captioned at once.
        min_word_count: Words rarer than this in the labelled training captions are unknown.
        max_words: Cut captions to this many tokens, in training and in search. By default none is cut.
        limit_repeats: Beam search says a whole word twice only if the training captions often do.
        max_missing: Stop if more than this share of a split's clips is absent or unreadable.
        train_list: A file naming the training clips to use. Validation and test clips in it are refused.
        labelled_clips: Keep the captions of this many training clips; the rest become unlabelled.
        split_seed: Seeds the labelled subset and any held-out share, apart from the run's seed.
        unlabelled: More unlabelled clips: folders of videos, or data sets such as `{type: vatex}`.
        unlabelled_batch_size: Unlabelled clips a step on each process.
        num_workers: Threads that prepare batches ahead. Results do not depend on it.
        subwords: Learn up to this many word pieces in place of whole words, as scripts without spaces need.
    """

    folder_name: ClassVar[str] = "data"  # of the default folder
    keeps_sources_apart = True  # whether a training clip must be from another source video than every held-out one

    def __init__(
        self,
        root: str | None = None,
        language: str = "en",
        features: dict[str, Spec | None] | None = None,
        frames: int = 16,
        views: int = 0,
        batch_size: int | Literal["auto"] = 64,
        captions_per_clip: int = 1,
        steps_per_epoch: int | None = None,
        eval_batch_size: int = 128,
        min_word_count: int = 5,
        max_words: int | None = None,
        max_missing: float = 0.05,
        train_list: str | None = None,
        labelled_clips: int | None = None,
        split_seed: int = 0,
        unlabelled: list[Spec] | None = None,
        unlabelled_batch_size: int = 400,
        num_workers: int = 0,
        subwords: int | None = None,
        limit_repeats: bool = False,
    ) -> None:
        super().__init__()
        require_at_least(0, views=views, max_missing=max_missing, num_workers=num_workers, split_seed=split_seed)
        require_at_least(1, frames=frames, captions_per_clip=captions_per_clip, subwords=subwords)
        require_at_least(1, steps_per_epoch=steps_per_epoch, eval_batch_size=eval_batch_size, max_words=max_words)
        require_at_least(1, labelled_clips=labelled_clips, unlabelled_batch_size=unlabelled_batch_size)
        require_at_least(1, batch_size=None if batch_size == "auto" else batch_size)
        self.root = Path(root).expanduser().absolute() if root else data_dir() / self.folder_name
        self._features = {k: v for k, v in (features or {"appearance": "image"}).items() if v is not None}
        require(self._features, "data.features names no source")
        make_recipes(self._features, frames)  # refuses a bad source before any long work
        self.language, self.subwords, self.limit_repeats = language_code(language), subwords, limit_repeats
        self.frames, self.views = frames, views
        self.batch_size, self.captions_per_clip = batch_size, captions_per_clip
        self.steps_per_epoch, self.eval_batch_size = steps_per_epoch, eval_batch_size
        self.min_word_count, self.max_words, self.max_missing = min_word_count, max_words, max_missing
        self.train_list, self.labelled_clips, self.split_seed = train_list, labelled_clips, split_seed
        self.unlabelled_batch_size, self.num_workers = unlabelled_batch_size, num_workers
        self.pools = [self._pool(spec) for spec in unlabelled or []]
        self.seed = torch.initial_seed() % (1 << 32)
        self.learner: HasNeeds | None = None  # the method, where there is no Trainer to name it
        self.may_download = True
        self.is_rehearsal = False  # then only a few clips of each split are used
        self.sentences: Store | None = None
        self._ready: tuple[str, ...] = ()  # the splits that have features, for `_needs`
        self._surveyed: tuple[str, ...] = ()  # those of `corpus`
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

    def fetch(self, url: str, md5: str | None = None) -> Path:
        if not self.may_download:
            raise NotDownloaded(url)
        return download(url, self.download_folder, md5)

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
                pool.may_download = self.may_download
                pool.download()

    def survey(self, stage: str) -> tuple[str, ...]:
        """Read the clips of the stage's splits, which it returns, and refuse what can be refused without features."""
        needs = self._wanted()
        splits = {"fit": ("train", "val", "test"), "validate": ("val",)}.get(stage, ("test",))
        if stage == "score" or (stage == "fit" and not needs.training):
            splits = ("val", "test")
        if stage == "fit" and needs.unlabelled:
            splits += ("unlabelled",)
        if not (set(splits) <= set(self._surveyed) and needs == self._needs):
            self.corpus = self._corpus(splits, needs)
            self._surveyed, self._ready, self._needs, self._summary = splits, (), needs, None
            self.sentences = sentence_store(needs.sentence_model) if needs.sentence_model else None
        for split in splits:
            remedy = "; set data.labelled_clips or data.unlabelled" if split == "unlabelled" else ""
            optional = stage == "score" or (stage == "fit" and split == "test")
            require(self.corpus.splits[split] or optional, f"{self.root}: no {split} clips{remedy}")
        return splits

    def setup(self, stage: str) -> None:
        if set(self.survey(stage)) <= set(self._ready):
            return
        worker = self._worker
        self.corpus.fill(worker, self.is_public, self.keeps_sources_apart)
        if self.sentences:
            embed_missing(self.sentences, self._embedded_captions(), worker.device, worker.rank, worker.count)
            worker.barrier()
            self.sentences.refresh()
        self._ready = self._surveyed
        log.info("Clips: %s", ", ".join(f"{len(self.corpus.splits[split]):,} {split}" for split in self._ready))

    @contextmanager
    def forecasting(self) -> Iterator[list[Cost]]:
        """Gives what `setup` will cost after a `survey`. Within this, batches hold stand-ins for all features."""
        sets, sentences = [features for _, features in self.corpus.sets], self.sentences
        stores, costs = [features.stores for features in sets], []
        try:
            for features in sets:
                own, features.stores = features.forecast()
                costs += own
            if sentences:
                own, self.sentences = forecast_sentences(sentences, self._embedded_captions(), self._worker.device)
                costs += own
            yield costs
        finally:
            self.sentences = sentences
            for features, real in zip(sets, stores, strict=True):
                features.stores = real

    def _corpus(self, splits: tuple[str, ...], needs: Needs) -> Corpus:
        views = {split: self._stored_views(split, needs) for split in splits}
        listed = self.read_clips()
        own = selection.with_captions(listed)
        if self.train_list:
            own = selection.keep_listed(own, Path(self.train_list))
        if self.labelled_clips:
            own = selection.keep_labelled(own, self.labelled_clips, self.split_seed)
        if not needs.vocabulary:
            own = selection.by_prompt(own)
            self._prompt = selection.usual_prompt([clip for clip in own if clip.split == "train"])
        check_language([text for clip in own for text in clip.captions[:1]], self.language, self.root)
        self._training = {clip.id: clip.captions for clip in own if clip.split == "train"}
        if needs.vocabulary and "train" in splits:
            check_spaces([text for texts in self._training.values() for text in texts], self.language, self.subwords)

        members = [(self, listed, [clip for clip in own if clip.split in splits])]
        for pool in self.pools if "unlabelled" in splits else ():
            pooled = pool.read_clips()
            members.append((pool, pooled, selection.as_pool(pooled)))
        sets, left_out = [], 0
        for data, everything, used in members:
            kept = leaks.without_shared_sources(used, listed, str(data.root))
            left_out += len(used) - len(kept)
            kept = selection.a_few(kept) if self.is_rehearsal else kept
            place = data.root, data.rows(everything), self._worker.device
            counts = [views[clip.split] for clip in kept]
            sets.append((str(data.root), FeatureSet(data.features, data.frames, kept, counts, *place)))
        uncaptioned = [clip for clip in listed if clip.split in {"val", "test"} & set(splits) and not clip.captions]
        return Corpus(sets, self.max_missing, uncaptioned, left_out)

    def _stored_views(self, split: str, needs: Needs) -> int:
        drawn = {"train": needs.views, "unlabelled": needs.unlabelled_views}.get(split, 0)
        least = int(split == "unlabelled") if drawn is None else drawn
        remedy = "raise it, or set model.augmentation=random_drop" if split == "unlabelled" else "raise it"
        require(
            least <= self.views,
            f"the method draws {least} or more augmented views a step, but data.views is {self.views}; {remedy}",
        )
        if self.is_rehearsal:
            self.views = min(self.views, max(2, least))
        return 0 if drawn == 0 else self.views

    def rows(self, clips: list[Clip]) -> int:
        """How many rows a feature file that is indexed by row must have."""
        return len(clips)

    def _embedded_captions(self) -> list[str]:
        clips = [clip for split in self.corpus.splits.values() for clip in split.clips]
        return [text for clip in clips for text in (clip.captions if clip.split == "train" else shown(clip))]

    def inputs(self) -> dict[str, str]:
        """Digests of all that `setup` read, by which a run knows that its data has changed."""
        inputs = {f"{split} clips": value for split, value in self.corpus.fingerprints().items()}
        return inputs | {"models of the features": self.corpus.main.identity()}

    def _references(self) -> dict[str, list[str]]:
        return {clip.id: clip.captions for clip in self.corpus.splits["train"].clips} or self._training

    @property
    def stores(self) -> dict[str, Store]:
        return self.corpus.main.stores

    def outline(self) -> DataInfo:
        """What is known before any clip is read. The vocabulary and sizes are placeholders."""
        recipes = make_recipes(self.features, self.frames)
        sizes = dict.fromkeys(recipes, 1 << 14)
        info = DataInfo([*SPECIAL_WORDS], self.language, self.max_words or USUAL_LENGTH, self.frames, recipes, sizes)
        if self.subwords:
            info.tokenizer = {"type": "subwords", "merges": []}
        return info

    def describe(self) -> DataInfo:
        main = self.corpus.main
        sizes = {name: store.shape[-1] if store.shape else 0 for name, store in self.stores.items()}
        info = DataInfo([], self.language, self.max_words or 0, self.frames, main.recipes, sizes)
        info.revisions = main.revisions
        if self.sentences and self.sentences.shape:
            info.sentence_size = self.sentences.shape[-1]

        captions = [text for texts in self._references().values() for text in texts]
        if self._needs.vocabulary:
            least = 1 if self.is_rehearsal else self.min_word_count
            vocabulary = learn_vocabulary(captions, self.language, self.max_words, least, self.subwords)
            if "train" in self._surveyed:
                check_vocabulary(vocabulary, captions, least)
            info.words, info.tokenizer, info.max_words = vocabulary.words, vocabulary.spec(), vocabulary.max_words
            if self.limit_repeats and not self.subwords:
                info.tokenizer["repeatable"] = repeatable_words(captions, self.language)
        else:
            info.prompt = self._prompt
            info.max_words = self.max_words or pretrained_length(info, captions, self._needs.training)
        return info

    def summary(self) -> DataSummary:
        """All that a method may know of the splits that `setup` prepared."""
        if self._summary is None:
            hashes = {name: leaks.content_hashes(self.corpus.splits[name]) for name in self._ready}
            self._summary = DataSummary(
                self.describe(), self.epoch_length, self._references(), hashes, self.plain_batches, self.is_public
            )
        return self._summary

    def summary_of_survey(self) -> DataSummary:
        return DataSummary(self.describe(), self.epoch_length, self._references(), {}, self.plain_batches)

    def start_batches(self, tokenizer: Tokenizer, first: int = 0) -> None:
        """From now on, pack captions with this tokenizer, and train from the batch with this number."""
        self._packer = CaptionPacker(tokenizer, self.sentences, self.frames)
        self._counter.next = first

    def plain_batches(self, split: str, size: int | None = None) -> Iterator[Batch]:
        batches = PlainBatches(self.corpus.splits[split], size or self.eval_batch_size, self._packer)
        return (batches[number] for number in range(len(batches)))

    def augmented_clips(self, ids: Collection[str], views: int, device: torch.device) -> Iterator[Clips]:
        """Any clips with augmented views, which held-out ones have for analysis only."""
        listed = self.read_clips()
        clips = [clip for clip in listed if clip.id in ids]
        features = FeatureSet(
            self.features, self.frames, clips, [views] * len(clips), self.root, self.rows(listed), device
        )
        corpus = Corpus([(str(self.root), features)], 0)
        corpus.fill(Worker(device))
        split = corpus.splits[clips[0].split]
        for indices in np.array_split(np.arange(len(split)), -(-len(split) // self.eval_batch_size)):
            yield split.read(indices, np.tile(np.arange(1, views + 1), (len(indices), 1)))

    @property
    def _samples(self) -> int:
        return sum(len(clip.captions) for clip in self.corpus.splits["train"].clips)

    @property
    def _samples_a_step(self) -> int:
        """On each process."""
        if self.batch_size == "auto":
            return -(-auto_batch_size(self._samples) // self._worker.count)
        return self.batch_size

    @property
    def epoch_length(self) -> int:
        return self.steps_per_epoch or -(-self._samples // (self._samples_a_step * self._worker.count))

    def training_batches(self) -> TrainingBatches:
        assert self._packer, "call start_batches first"
        worker = self._worker
        return TrainingBatches(
            self.corpus.splits,
            self._packer,
            self._needs,
            views=self.views,
            batch_size=self._samples_a_step,
            unlabelled_batch_size=self.unlabelled_batch_size,
            captions_per_clip=self.captions_per_clip,
            warmup=self._needs.warmup(self.epoch_length),
            seed=self.seed,
            rank=worker.rank,
            processes=worker.count,
        )

    def train_dataloader(self) -> DataLoader:
        if not self._needs.training:
            return DataLoader([])  # type: ignore[arg-type]
        self._counter.epoch_length = self.epoch_length
        ahead = ReadAhead(self.training_batches(), self.epoch_length, self.num_workers, self._worker.device)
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
