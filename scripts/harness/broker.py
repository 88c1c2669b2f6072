"""Starts and stops a broker process, and reads its use of CPU, memory and disk."""

import json
import re
import signal
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

from .client import TIMEOUT_S, BrokerError, Client

TARGET = Path(__file__).resolve().parents[2] / "target"
MIB = 1 << 20
GUEST = "Basic " + b64encode(b"guest:guest").decode()


class Broker:
    """The broker under test. It can be stopped and started again on the same data."""

    def __init__(
        self, command: list[str], scratch: Path, amqp: int = 0, http: int = 0
    ) -> None:
        self.data, self.log = scratch / "data", scratch / "log"
        addresses = ["--amqp", f"127.0.0.1:{amqp}", "--http", f"127.0.0.1:{http}"]
        self.command = [*command, *addresses, "--data-dir", str(self.data)]
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, stdout=subprocess.PIPE, stderr=log, text=True
            )

    def connect(self) -> Client:
        """Waits until a broker that was just started listens, and connects to it."""
        assert self.process.stdout
        self.announcement = self.process.stdout.readline()
        self.uri = f"amqp://127.0.0.1:{self.port('amqp')}"
        return Client(self.uri)

    def port(self, scheme: str) -> int:
        address = re.search(rf"{re.escape(scheme)}://\S+:(\d+)", self.announcement)
        if not address:
            raise BrokerError(f"the broker did not start to serve {scheme}")
        return int(address[1])

    def get(self, path: str) -> bytes:
        return self.request("GET", path)

    def request(self, verb: str, path: str, content: object = None) -> bytes:
        """Sends a request to the HTTP API as `guest`, and returns the body."""
        body = None if content is None else json.dumps(content)
        http = HTTPConnection("127.0.0.1", self.port("http"), TIMEOUT_S)
        with closing(http):
            http.request(verb, path, body, {"Authorization": GUEST})
            response = http.getresponse()
            if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise BrokerError(f"{path} answered {response.status}")
            return response.read()

    def stop(self, how: signal.Signals) -> None:
        self.process.send_signal(how)
        status = self.process.wait(TIMEOUT_S)
        if status != (0 if how == signal.SIGTERM else -how):
            raise BrokerError(f"the broker exited with {status}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        if error:
            print(*self.log.read_text().splitlines()[-10:], sep="\n", file=sys.stderr)

    def cpu_s(self) -> float:
        """The CPU time of all threads. This clock is finer than the 10 ms of /proc."""
        # This is the id that clock_getcpuclockid(3) gives, which Python lacks.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def descriptors(self) -> int:
        return len(self.open_files())

    def open_files(self) -> list[Path]:
        """The file behind each of the broker's descriptors, as /proc names it."""
        targets = []
        for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                targets.append(link.readlink())
        return targets

    def resident_mib(self) -> float:
        return self.status_mib("VmRSS")

    def peak_resident_mib(self) -> float:
        return self.status_mib("VmHWM")

    def status_mib(self, field: str) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        size = re.search(rf"{field}:\s*(\d+) kB", status)
        if not size:
            raise BrokerError("the broker has exited")
        return int(size[1]) / 1024

    def disk_mib(self, files: str = "*") -> float:
        blocks = 0
        for path in self.data.rglob(files):
            with suppress(FileNotFoundError):
                blocks += path.stat().st_blocks
        return blocks * 512 / MIB
