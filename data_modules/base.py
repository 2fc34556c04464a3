"""What all data sets share: from a list of clips to features and loaders."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, Sampler

from vidcap.core.batch import Batch, Clips, DataInfo, Learner, Needs
from vidcap.core.clip import Clip
from vidcap.core.errors import require, require_at_least
from vidcap.core.parts import Spec
from vidcap.core.paths import cache_dir, data_dir
from vidcap.data_modules import selection
from vidcap.data_modules.batches import CaptionPacker, Onward, PlainBatches, TrainingBatches, shown
from vidcap.data_modules.corpus import Corpus
from vidcap.data_modules.download import writable
from vidcap.features.feature_set import FeatureSet, Worker
from vidcap.features.sentences import embed_missing, sentence_store
from vidcap.features.sources import as_available, make_recipes, reads_videos, without_files
from vidcap.features.store import Store
from vidcap.metrics.scoring import check_language
from vidcap.text.tokenizer import Language
from vidcap.text.vocabulary import SPECIAL_WORDS, Vocabulary

log = logging.getLogger(__name__)


class CaptionDataModule(pl.LightningDataModule):
    """Base class of the data sets.

    Args:
        root: The data set's folder. By default, its name under VIDCAP_DATA.
        language: Of the captions.
        features: The feature sources, by name. By default, SigLIP on every frame.
        frames: Frames sampled from each clip.
        views: AutoAugment views kept for each training clip (K). Computed only if the method uses them.
        batch_size: Labelled samples a step on each process. A sample is a clip with one caption.
        captions_per_clip: Batch a clip's captions in groups of this size, which share its encoding.
        steps_per_epoch: By default, an epoch is one pass over the labelled samples.
        eval_batch_size: Clips captioned at once.
        min_word_count: Words rarer than this in the labelled training captions are unknown.
        max_words: Captions are cut to this length, in training and in search.
        max_missing: Stop if more than this share of a split's clips is absent or unreadable.
        train_list: A file naming the training clips to use. Validation and test clips in it are refused.
        labelled_clips: Keep the captions of this many training clips; the rest become unlabelled.
        split_seed: Seeds the labelled subset and any held-out share, apart from the run's seed.
        unlabelled: More unlabelled clips: folders of videos, or data sets such as `{type: vatex}`.
        unlabelled_batch_size: Unlabelled clips a step on each process.
        num_workers: Loader processes. Results do not depend on it.
        lighter: A cheaper experiment to suggest when features must be extracted.
    """

    folder_name: ClassVar[str] = "data"  # of the default folder

    def __init__(
        self,
        root: str | None = None,
        language: Language = "en",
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
    ) -> None:
        super().__init__()
        require_at_least(0, views=views, max_missing=max_missing, num_workers=num_workers, split_seed=split_seed)
        require_at_least(1, frames=frames, batch_size=batch_size, captions_per_clip=captions_per_clip)
        require_at_least(1, steps_per_epoch=steps_per_epoch, eval_batch_size=eval_batch_size, max_words=max_words)
        require_at_least(1, labelled_clips=labelled_clips, unlabelled_batch_size=unlabelled_batch_size)
        self.root = Path(root).expanduser().absolute() if root else data_dir() / self.folder_name
        self._features = {k: v for k, v in (features or {"appearance": "image"}).items() if v is not None}
        require(self._features, "data.features names no source")
        make_recipes(self._features, frames)  # refuses a bad source before any long work
        self.language, self.frames, self.views = language, frames, views
        self.batch_size, self.captions_per_clip = batch_size, captions_per_clip
        self.steps_per_epoch, self.eval_batch_size = steps_per_epoch, eval_batch_size
        self.min_word_count, self.max_words, self.max_missing = min_word_count, max_words, max_missing
        self.train_list, self.labelled_clips, self.split_seed = train_list, labelled_clips, split_seed
        self.unlabelled_batch_size, self.num_workers, self.lighter = (unlabelled_batch_size, num_workers, lighter)
        self.pools = [self._pool(spec) for spec in unlabelled or []]
        self.seed = torch.initial_seed() % (1 << 32)
        self.learner: Learner | None = None  # by default, the trainer's module
        self.sentences: Store | None = None
        self._prepared: tuple[tuple[str, ...], Needs] | None = None

    def read_clips(self) -> list[Clip]:
        """Every clip of the data set, with its split, captions and video file."""
        raise NotImplementedError

    def download(self) -> None:
        """Fetch whatever `read_clips` needs and cannot find. One process calls it, on every run."""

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

    @property
    def _learner(self) -> Learner:
        if self.learner is None:
            require(self.trainer, "give the data module to a Trainer, or set its `learner` to the method")
            assert self.trainer
            return cast(Learner, self.trainer.lightning_module)
        return self.learner

    @property
    def _worker(self) -> Worker:
        if self.trainer is None:
            return Worker(torch.device("cpu"))
        strategy = self.trainer.strategy
        return Worker(strategy.root_device, self.trainer.global_rank, self.trainer.world_size, strategy.barrier)

    def prepare_data(self) -> None:
        for data in (self, *(self.pools if self._learner.needs.unlabelled else ())):
            data.download()

    def setup(self, stage: str) -> None:
        needs = self._learner.needs
        splits = {"fit": ("train", "val", "test"), "validate": ("val",)}.get(stage, ("test",))
        if self._prepared and set(splits) <= set(self._prepared[0]) and needs == self._prepared[1]:
            return
        if stage == "fit" and needs.unlabelled:
            splits += ("unlabelled",)
        self.corpus = Corpus(self._feature_sets(splits, needs), self.max_missing, self._worker, self.lighter)
        self.left_out += self.corpus.copies_left_out
        for split in splits:
            remedy = "; set data.labelled_clips or data.unlabelled" * (split == "unlabelled")
            require(
                self.corpus.splits[split] or (stage, split) == ("fit", "test"), f"{self.root}: no {split} clips{remedy}"
            )
        if needs.sentence_model:
            self._embed_captions(needs.sentence_model)
        log.info("Clips: %s", ", ".join(f"{len(self.corpus.splits[split]):,} {split}" for split in splits))
        self._prepared = splits, needs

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
        require(
            least <= self.views,
            f"the method draws {least} or more augmented views a step, but data.views is {self.views}; raise it"
            + ", or set model.augmentation=random_drop" * (split == "unlabelled"),
        )
        return 0 if drawn == 0 else self.views

    def rows(self, clips: list[Clip]) -> int:
        """How many rows a feature file that is indexed by row must have."""
        return len(clips)

    def _embed_captions(self, model: str) -> None:
        clips = [c for split in self.corpus.splits.values() for c in split.clips]
        self.sentences, worker = sentence_store(model), self._worker
        if worker.rank == 0:
            embed_missing(
                self.sentences,
                [t for c in clips for t in (c.captions if c.split == "train" else shown(c))],
                worker.device,
            )
        worker.barrier()
        self.sentences.refresh()

    def training_references(self) -> dict[str, list[str]]:
        return {clip.id: clip.captions for clip in self.corpus.splits["train"].clips} or self._training

    @property
    def stores(self) -> dict[str, Store]:
        return self.corpus.main.stores

    def outline(self) -> DataInfo:
        """What is known before any clip is read. The vocabulary and sizes are placeholders."""
        recipes = make_recipes(self.features, self.frames)
        return DataInfo(
            [*SPECIAL_WORDS], self.language, self.max_words, self.frames, recipes, dict.fromkeys(recipes, 1 << 14)
        )

    def describe(self) -> DataInfo:
        captions = (text for texts in self.training_references().values() for text in texts)
        words = Vocabulary.build(captions, self.language, self.max_words, self.min_word_count).words
        require(
            len(words) > len(SPECIAL_WORDS) or not self.corpus.splits["train"],
            f"no word occurs {self.min_word_count} times in the training captions; lower data.min_word_count",
        )
        sizes = {name: (store.shape or (0,))[-1] for name, store in self.stores.items()}
        sentence_size = self.sentences.shape[-1] if self.sentences and self.sentences.shape else 0
        return DataInfo(
            words, self.language, self.max_words, self.frames, self.corpus.main.recipes, sizes, sentence_size
        )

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

    @property
    def _packer(self) -> CaptionPacker:
        return CaptionPacker(self._learner.vocabulary, self.sentences, self.frames)

    def train_dataloader(self) -> DataLoader:
        learner, worker = self._learner, self._worker
        batches = TrainingBatches(
            self.corpus.splits,
            self._packer,
            learner.needs,
            views=self.views,
            batch_size=self.batch_size,
            unlabelled_batch_size=self.unlabelled_batch_size,
            captions_per_clip=self.captions_per_clip,
            warmup=learner.needs.warmup(self.epoch_length),
            seed=self.seed,
            rank=worker.rank,
            processes=worker.count,
        )
        return self._loader(batches, Onward(self.epoch_length, lambda: learner.batches_done), self.num_workers)

    def _evaluation_loader(self, split: str) -> DataLoader:
        batches, worker = (PlainBatches(self.corpus.splits[split], self.eval_batch_size, self._packer), self._worker)
        return self._loader(batches, DistributedSampler(batches, worker.count, worker.rank, shuffle=False), 0)

    def _loader(self, batches: Dataset, sampler: Sampler[Any], workers: int) -> DataLoader:
        pin = self._worker.device.type == "cuda"
        return DataLoader(
            batches, None, sampler=sampler, num_workers=workers, pin_memory=pin, generator=torch.Generator()
        )

    def val_dataloader(self) -> DataLoader:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> DataLoader:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> DataLoader:
        return self._evaluation_loader("test")
