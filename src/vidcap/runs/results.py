"""Writing a split's captions and scores into a run folder, and to its loggers."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pytorch_lightning.loggers import Logger, WandbLogger

from vidcap.core.clip import Clip
from vidcap.core.files import write_json
from vidcap.data_modules import CaptionDataModule
from vidcap.evaluation.evaluator import Outcome
from vidcap.metrics.scoring import scoring_method
from vidcap.readers.predictions import write_captions
from vidcap.runs.folder import FORMAT, RunFolder
from vidcap.trained.training_clips import TrainingClips
from vidcap.video.reader import UnreadableVideo, read_frames

TABLE_CLIPS = 40
COLLAPSE_CLIPS = 20  # fewer say too little
COLLAPSE_SHARE = 0.2  # of the references' own variety. Published systems on MSR-VTT have 0.25 to 0.5

log = logging.getLogger(__name__)


def note_clips(folder: RunFolder, data: CaptionDataModule) -> None:
    """Record which clips were left out, as a later start that only evaluates will not read the training clips."""
    corpus, account = data.corpus, folder.record.get("account", {})
    account["missing"] = account.get("missing", {}) | corpus.missing
    if corpus.splits["unlabelled"]:
        account["unlabelled"] = {"clips": len(corpus.splits["unlabelled"]), "left_out": data.left_out}
    folder.note(account=account)


def write_predictions(
    folder: RunFolder, split: str, outcome: Outcome, clips: Sequence[Clip], masks: Mapping[str, list[float]]
) -> None:
    write_captions(folder.split_file(split, "predictions"), outcome.captions[outcome.chosen])
    write_captions(folder.split_file(split, "references"), outcome.references)
    if len(outcome.captions) > 1:
        for system, captions in outcome.captions.items():
            write_captions(folder.split_file(split, f"predictions.{system}"), captions)

    details: dict[str, dict[str, Any]] = {}
    for clip in clips:
        details[clip.id] = {"video": clip.video and str(clip.video)}
        if clip.segment:
            details[clip.id]["segment"] = clip.segment
        if clip.category:
            details[clip.id]["category"] = clip.category
        if clip.id in masks:
            details[clip.id]["frame_weights"] = masks[clip.id]
    write_json(folder.split_file(split, "clips"), details)


def write_scores(
    folder: RunFolder, split: str, outcome: Outcome, data: CaptionDataModule, trained_on: TrainingClips, **facts: Any
) -> None:
    """`facts` are about the model, and stand beside the splits in `results.json`."""
    hashes = data.summary().fingerprints[split]
    coverage = {"clips": len(outcome.references), "listed_clips": data.corpus.listed[split]}
    coverage |= {"seen_in_training": trained_on.count_among(hashes[clip] for clip in outcome.references)}  # type: ignore[dict-item]

    results = {"format": FORMAT, "systems": {}, **folder.results, **folder.record["account"]}
    for system, scores in outcome.scores.items():
        variety = {"distinct_captions": _distinct_share(outcome.captions[system].values())}
        results["systems"].setdefault(system, {})[split] = scores | coverage | variety
    results[split] = results["systems"][outcome.chosen][split]
    results |= {"chosen": outcome.chosen, **facts}
    results |= {"language": data.language, "scoring": scoring_method(data.language)}
    write_json(folder.path / "results.json", results)
    _warn_of_collapse(folder, split, outcome)


def _distinct_share(captions: Collection[str]) -> float:
    return len(set(captions)) / len(captions)


def _warn_of_collapse(folder: RunFolder, split: str, outcome: Outcome) -> None:
    captions = outcome.captions[outcome.chosen].values()
    possible = _distinct_share([texts[0] for texts in outcome.references.values()])
    if len(captions) >= COLLAPSE_CLIPS and _distinct_share(captions) < COLLAPSE_SHARE * possible:
        log.warning(
            "the captions have collapsed: only %d of the %d for the %s clips differ; see `vidcap analyse %s`",
            *(len(set(captions)), len(captions), split, folder.path),
        )


def log_scores(
    loggers: Sequence[Logger], folder: RunFolder, split: str, outcome: Outcome, clips: Sequence[Clip]
) -> None:
    results = folder.results
    prefix = "test" if split == "test" else "best_val"
    values = {f"{prefix}/{name}": value for name, value in results[split].items() if value is not None}
    for system, scores in outcome.scores.items():
        values |= {f"{prefix}/{system}/{name}": value for name, value in scores.items()}
    for logger in loggers:
        logger.log_metrics(values, results["step"])
        if isinstance(logger, WandbLogger):
            logger.log_table(f"{prefix}/captions", *_caption_table(outcome, clips))


def _caption_table(outcome: Outcome, clips: Sequence[Clip]) -> tuple[list[str], list[list[Any]]]:
    others = list(outcome.captions) if len(outcome.captions) > 1 else []
    rows = []
    for clip in clips[:TABLE_CLIPS]:
        if clip.id in outcome.references:
            captions = [outcome.captions[system][clip.id] for system in (outcome.chosen, *others)]
            rows.append([clip.id, _middle_frame(clip), *captions, "\n".join(clip.captions)])
    return ["clip", "frame", "caption", *others, "references"], rows


def _middle_frame(clip: Clip) -> Any:
    import wandb

    try:
        return clip.video and wandb.Image(read_frames(clip.video, 1, clip.segment)[0], file_type="jpg")
    except UnreadableVideo:  # possible with imported features
        return None
