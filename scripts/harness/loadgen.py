"""A run of springhare-loadgen in the background, for loads that Python cannot make."""

import re
import subprocess
from typing import Self

from .client import TIMEOUT_S, BrokerError


class Load:
    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def is_running(self) -> bool:
        return self.process.poll() is None

    def finish(self) -> tuple[int, int]:
        """Waits for the end. Returns the messages sent, in all and in a second."""
        output, _ = self.process.communicate(timeout=TIMEOUT_S)
        sent = re.search(r"^sent +([1-9]\d*) +(\d+)$", output, re.MULTILINE)
        if self.process.returncode != 0 or not sent:
            raise BrokerError(f"the load generator failed:\n{output}")
        return int(sent[1]), int(sent[2])
