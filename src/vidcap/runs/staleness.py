"""Whether a finished run's scores still stand."""

from vidcap.config.experiment import Experiment
from vidcap.core.checkpoint_files import BEST
from vidcap.core.code import code_digest
from vidcap.runs.folder import RunFolder
from vidcap.runs.identity import run_folder
from vidcap.runs.inputs import check_inputs


def check_finished(experiment: Experiment, folder: RunFolder | None = None) -> list[str]:
    """Refuse the experiment's run if its data have changed, and return the warnings that go with its scores."""
    folder = folder or run_folder(experiment)[0]
    warnings = check_inputs(folder, experiment) + code_warnings(folder)
    if not (folder.path / BEST).exists():
        warnings.append(f"{folder.path} has lost {BEST}, the weights that its scores are of")
    return warnings


def code_warnings(folder: RunFolder) -> list[str]:
    record = folder.record
    if record["code"] == code_digest(record["settings"]):
        return []
    return [f"{folder.path} was started with other source code; pass --fresh to start it again"]
