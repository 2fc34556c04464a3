"""SC-SSL's Figure 3: does the consistency distance rise with the quality of a caption?"""

import torch

from vidcap.core.checkpoint_files import LAST
from vidcap.core.devices import default_device
from vidcap.core.files import read_own_json, write_json
from vidcap.methods import SCSSL
from vidcap.runs.lightning_cli import ExperimentCLI
from vidcap.studies.jobs import Job
from vidcap.trained import TrainedModel


@torch.no_grad()
def measure(job: Job) -> dict[str, list[float]]:
    """For each validation in training, its CIDEr and the mean distance of its captions (Eq. 2) by the last model."""
    path = job.folder.path / "consistency.json"
    if path.exists():
        return read_own_json(path)
    cli, device = ExperimentCLI(job.experiment), default_device()
    options = {key: getattr(cli.model, key) for key in ("augmentation", "drop_probability") if hasattr(cli.model, key)}
    judge = SCSSL(temporal_weights=False, **options)
    judge.captioner = TrainedModel.load(job.folder.path / LAST).captioner
    judge.to(device)
    epochs = [read_own_json(file) for file in sorted(job.folder.path.glob("validations/*.json"))]
    totals = torch.zeros(len(epochs))
    views = cli.datamodule.views if judge.augmentation == "auto_augment" else 0
    torch.manual_seed(job.seed)
    for clips in cli.datamodule.augmented_clips(set(epochs[0]["captions"]), views, device):
        memory = judge.encode_views(clips.to(device))
        for index, epoch in enumerate(epochs):
            captions = judge.pack([judge.vocabulary.encode(epoch["captions"][clip]) for clip in clips.ids])
            totals[index] += judge.distance(memory, captions).sum().cpu()
    result = {"CIDEr": [epoch["CIDEr"] for epoch in epochs], "distance": (totals / len(epochs[0]["captions"])).tolist()}
    write_json(path, result)
    return result
