"""The `vidcap` command. Heavy imports wait until a command needs them."""

import io
import logging
import os
import sys
from collections.abc import Sequence

from vidcap.cli.arguments import build_parser
from vidcap.cli.training import LIGHTNING_COMMANDS
from vidcap.core.errors import VidcapError


class _Messages(logging.Handler):
    """Progress and warnings, on stderr, clear of any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write("warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # whatever the locale can spell
    log = logging.getLogger("vidcap")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO if os.environ.get("LOCAL_RANK", "0") == "0" else logging.ERROR)
    try:
        if arguments and arguments[0] in LIGHTNING_COMMANDS:
            from vidcap.cli.training import lightning

            return lightning(arguments[0], arguments[1:])
        parser = build_parser()
        options, rest = parser.parse_known_args(arguments)
        if hasattr(options, "overrides") and all("=" in argument for argument in rest):
            options.overrides += rest  # those after a flag, and a sweep's --key=value
        elif rest:
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        return options.command(options)
    except VidcapError as error:
        print(f"vidcap: error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as in `vidcap list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
