"""Checking a run's data against what it began with, with no trainer."""

from vidcap.methods import CaptionModule
from vidcap.runs.config import Experiment
from vidcap.runs.folder import RunFolder
from vidcap.runs.lightning_cli import ExperimentCLI
from vidcap.runs.recording import Recording


def check_inputs(folder: RunFolder, experiment: Experiment) -> None:
    """Refuse clips, captions, features or starting checkpoints that are not the run's."""
    cli = ExperimentCLI(experiment)
    if isinstance(cli.model, CaptionModule):
        cli.datamodule.learner = cli.model
        cli.datamodule.setup("fit")
        Recording(folder, cli.model, cli.datamodule).check_inputs(processes=None)
