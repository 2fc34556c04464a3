"""Checking a run's data against what it began with, with no trainer."""

from vidcap.config.experiment import Experiment
from vidcap.data_modules import CaptionDataModule
from vidcap.methods import CaptionModule
from vidcap.runs.folder import RunFolder
from vidcap.runs.lightning_cli import ExperimentCLI
from vidcap.runs.recording import input_hashes

_ABSENT = ("no video file", "not in ")  # causes for leaving a clip out that no better reader would change


def check_inputs(folder: RunFolder, experiment: Experiment) -> list[str]:
    """Refuse clips, captions, features or starting checkpoints that are not the run's. Returns any warning."""
    cli = ExperimentCLI(experiment)
    model, data = cli.model, cli.datamodule
    if not isinstance(model, CaptionModule):
        return []
    data.learner = model
    data.setup("fit")
    inputs = input_hashes(data, model.other_models)

    misread = _as_first_released(folder, data)
    folder.check_inputs(inputs | misread)
    if all(inputs.get(name) == value for name, value in misread.items()):
        return []
    return [
        f"{folder.path} has scores from an earlier vidcap, which misread or left out some of its videos "
        "(mirrored, HDR or damaged); pass --fresh to do it again"
    ]


def _as_first_released(folder: RunFolder, data: CaptionDataModule) -> dict[str, str]:
    """For a finished run of release 0.1.0, the hashes of those splits that it would read now as it did then."""
    record = folder.record
    is_first_release = "started" not in record
    if not (is_first_release and folder.finished(test=False)):
        return {}
    unreadable = []
    for causes in record.get("account", {}).get("missing", {}).values():
        unreadable += [clip for clip, cause in causes.items() if not cause.startswith(_ABSENT)]
    former = {f"{split} clips": value for split, value in data.corpus.former_fingerprints(set(unreadable)).items()}
    return {name: value for name, value in former.items() if record.get("inputs", {}).get(name) == value}
