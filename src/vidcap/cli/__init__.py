"""The `vidcap` command. Heavy imports wait until a command needs them."""

import io
import logging
import os
import re
import sys
from collections.abc import Sequence

from vidcap.cli.arguments import build_parser
from vidcap.cli.training import LIGHTNING_COMMANDS, lightning, split_settings
from vidcap.errors import VidcapError

# How torch and NumPy say that an array does not fit in memory, or that its size does not fit in a number.
_TOO_LARGE = re.compile(
    r"out of memory|can't allocate memory|not enough memory|std::bad_alloc|size calculation overflowed"
    r"|overflow when unpacking|integer multiplication overflow|array is too big|maximum allowed (size|dimension)"
    r"|too large to convert|cannot fit 'int'",
    re.IGNORECASE,
)


class _Messages(logging.Handler):
    """Progress and warnings, on stderr, clear of any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    _set_up_output()
    try:
        return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except VidcapError as error:
        return _fail(str(error))
    except BrokenPipeError:  # as in `vidcap list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if not (isinstance(error, MemoryError) or _TOO_LARGE.search(str(error))):
            raise
        return _fail(_out_of_memory(error))


def _set_up_output() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # whatever the locale can spell
    log = logging.getLogger("vidcap")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO if os.environ.get("LOCAL_RANK", "0") == "0" else logging.ERROR)


def _dispatch(arguments: list[str]) -> int:
    command = arguments[0] if arguments else None
    if command in LIGHTNING_COMMANDS:
        return lightning(command, arguments[1:])

    settings: list[str] = []
    if command in ("run", "extract"):  # argparse would not keep them in order
        settings, arguments = split_settings(arguments)
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments)
    if hasattr(options, "overrides") and all("=" in argument for argument in rest):
        options.overrides = [*options.overrides, *rest, *settings]  # `rest` has those that came after a flag
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return options.command(options)


def _out_of_memory(error: Exception) -> str:
    amount = re.search(r"allocate ([\d.]+ \w+)", str(error))
    found = f"no room for {amount[1]} more" if amount else (str(error) or "no room").splitlines()[0][:120]
    where = "the GPU's" if "CUDA" in str(error) else "this machine's"
    return (
        f"out of memory: the work does not fit in {where} memory ({found}); lower any very large value, or "
        "model.width, model.beam_size, data.batch_size, data.eval_batch_size or data.frames"
    )


def _fail(message: str) -> int:
    print(f"vidcap: error: {message}", file=sys.stderr)
    return 1
