"""The flags and the process settings that the scripts share."""

import argparse
import math
import resource
import shutil
import signal

from .broker import TARGET


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be a number above 0")
    return float(text)


def program(path: str) -> str:
    if not shutil.which(path):
        raise argparse.ArgumentTypeError(f"{path} is not a program; has it been built?")
    return path


def common_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, release = parser.add_argument, str(TARGET / "release" / "springhare")
    add("--binary", type=program, default=release, help="the broker")
    add("--scratch", default=TARGET, help="where data directories are made")
    add("--size", type=positive, default=1, help="a factor for counts")
    return parser


def prepare_process() -> None:
    # The brokers are ended on the way out, as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
