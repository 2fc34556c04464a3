"""Pairing a file of predictions with a file of references, clip by clip."""

import logging
from collections import Counter
from pathlib import Path

from vidcap.annotations import ids
from vidcap.annotations.decoding import read_text
from vidcap.annotations.records import is_json, parse_records, read_records, table_rows
from vidcap.core.errors import require, some
from vidcap.core.files import write_json

log = logging.getLogger(__name__)


def write_captions(path: Path, captions: dict[str, str] | dict[str, list[str]]) -> None:
    """Write the COCO results format, with an entry for each caption."""
    lists = {clip: [text] if isinstance(text, str) else text for clip, text in captions.items()}
    write_json(path, [{"image_id": clip, "caption": text} for clip, texts in lists.items() for text in texts])


def read_references(path: Path, language: str = "en", split: str | None = None) -> dict[str, list[str]]:
    """Each clip's captions. Of a file that holds several splits, the test split unless another is named."""
    records = [record for record in read_records(path, language) if record.caption]
    references: dict[str, list[str]] = {}
    splits: dict[str, str | None] = {}
    for record in records:
        name = ids.without_suffix(record.id)
        references.setdefault(name, []).append(record.caption)
        splits[name] = record.split or splits.get(name)
    require(references, f"{path}: every caption is empty")
    if not any(splits.values()):
        splits = _standard_splits(path, list(references)) or splits
    present = sorted({name for name in splits.values() if name})
    if split is None and len(present) < 2:
        return references
    split = split or "test"
    require(split in present, f"{path}: no {split} split (it has: {some(present) or 'none'}); see --split")
    return {name: captions for name, captions in references.items() if splits[name] == split}


def _standard_splits(path: Path, names: list[str]) -> dict[str, str | None]:
    """The splits of a file that lists all of MSR-VTT or MSVD without naming them."""
    if len(names) == 10000 and all(ids.msrvtt_number(name) is not None for name in names):
        return {name: ids.msrvtt_split(ids.msrvtt_number(name) or 0) for name in names}
    if len(names) == ids.MSVD_CLIPS and all(ids.source_video(n) != n or n.startswith("vid") for n in names):
        numbers = ids.msvd_numbers(path.parent, names)
        return {name: ids.msvd_split(ids.msvd_number(name, numbers) or 0) for name in names}
    return {}


def read_predictions(
    path: Path, references: dict[str, list[str]], references_path: Path, partial: bool = False
) -> dict[str, str]:
    """One caption a clip, under the references' ids. Unless `partial`, the two must list the same clips."""
    text = read_text(path)
    plain = not is_json(text, path) and "\t" not in text and path.suffix.lower() != ".csv"
    starts = [ids.without_suffix(line.split(None, 1)[0]) for line in text.split("\n") if plain and line.strip()]
    if plain and table_rows(text, path) is None and len(set(starts) & references.keys()) <= len(starts) / 2:
        return _by_line(text, path, list(references))
    records = parse_records(text, path)
    names = _as_in_references([ids.without_suffix(r.id) for r in records], references, references_path)
    repeated = [name for name, count in Counter(names).items() if count > 1]
    require(not repeated, f"{path}: more than one prediction for {some(repeated)}")
    predictions = {name: record.caption for name, record in zip(names, records, strict=True)}
    missing = [name for name in references if name not in predictions]
    extra = [name for name in predictions if name not in references]
    faults = [f"no prediction for {len(missing):,} clips ({some(missing)})"] * bool(missing)
    faults += [f"no reference for {len(extra):,} clips ({some(extra)})"] * bool(extra)
    require(len(extra) < len(predictions), f"{path} and {references_path} share no clip: {'; '.join(faults)}")
    require(partial or not faults, f"{path}: {'; '.join(faults)}; pass --partial to score the clips in both")
    if empty := [name for name, caption in predictions.items() if not caption]:
        log.warning("%s: %d predictions are empty (%s)", path, len(empty), some(empty))
    if faults:
        log.warning("%s: %s", path, "; ".join(faults))
    return {name: predictions[name] for name in references if name in predictions}


def _by_line(text: str, path: Path, names: list[str]) -> dict[str, str]:
    lines = text.split("\n")
    while len(lines) > len(names) and not lines[-1].strip():
        lines.pop()
    require(
        len(lines) == len(names) and (lines[-1].strip() or text.endswith("\n\n")),
        f"{path}: has no ids, so it needs one line for each of the {len(names):,} clips, in the references' "
        f"order; it has {len(text.rstrip().split(chr(10))):,}",
    )
    log.warning("%s has no ids; taking its lines in the references' order, from %s", path, names[0])
    return dict(zip(names, lines, strict=True))


def _as_in_references(names: list[str], references: dict[str, list[str]], path: Path) -> list[str]:
    """Translate between MSVD's spellings when the two files share no id."""
    if any(name in references for name in names):
        return names
    numbers = ids.msvd_numbers(path.parent)
    by_number = {ids.msvd_number(name, numbers): name for name in references}
    if None in by_number and len(references) == 670:  # the standard test split, by clip name
        by_number = dict(enumerate(sorted(references), 1301))
    if None in by_number or max(number or 0 for number in by_number) > ids.MSVD_CLIPS:
        return names
    return [by_number.get(ids.msvd_number(name, numbers), name) for name in names]
