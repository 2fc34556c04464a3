"""Run folders with chosen captions, written without training."""

import json
from pathlib import Path

from vidcap.metrics.scoring import scoring_method
from vidcap.readers.predictions import write_captions

SCENES = [
    ("dog", "running", "park"),
    ("cat", "eating", "house"),
    ("man", "singing", "rain"),
    ("girl", "dancing", "zoo"),
]
REFERENCES = {
    f"c{index}": [f"a {who} is {doing} in the {place} today", f"the {who} keeps {doing}"]
    for index, (who, doing, place) in enumerate(SCENES)
}
GOOD = {clip: texts[0] for clip, texts in REFERENCES.items()}
POOR = dict.fromkeys(REFERENCES, "a dog is eating")


def write_run(path, captions, seed=0, settings=None, fitted=True, **beside_scores):
    path = Path(path)
    path.mkdir(parents=True)
    record = {"format": 2, "name": path.parent.name, "settings": {"seed": seed, **(settings or {})}, "fitted": fitted}
    record |= {"code": "", "wandb_id": ""}
    scores = {"BLEU-4": 10.0, "ROUGE-L": 15.0, "CIDEr": 20.0, "clips": 4, "listed_clips": 4, **beside_scores}
    results = {"format": 1, "val": scores, "test": scores, "language": "en", "scoring": scoring_method("en")}

    for name, content in {"run": record, "results": results}.items():
        (path / f"{name}.json").write_text(json.dumps(content))
    write_captions(path / "predictions.json", captions)
    write_captions(path / "references.json", REFERENCES)
    return path
