"""Runs the image's file system and entry point under runc, as Docker would.

The host's /usr stands in for the Debian base. Each container has a network namespace
on a bridge that only this process can reach. All of this needs root.
"""

import base64
import ctypes
import json
import os
import platform
import re
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PACKAGING = Path(__file__).resolve().parent
STARTED = "Server startup complete"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CLONE_NEWNET = 0x40000000
# The capabilities that Docker gives root, as far as the image could use them.
CAPABILITIES = [
    f"CAP_{name}" for name in "CHOWN DAC_OVERRIDE FOWNER KILL SETGID SETUID".split()
]
WITHOUT_IO_URING = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [
        {
            "names": ["io_uring_setup", "io_uring_enter", "io_uring_register"],
            "action": "SCMP_ACT_ERRNO",
        }
    ],
}


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def eventually(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        if time.monotonic() > deadline:
            raise AssertionError(f"never true: {what}")
        time.sleep(0.1)


def instructions(name: str) -> list[str]:
    """The arguments of each such instruction in the Dockerfile's last stage."""
    stage = (PACKAGING.parent / "Dockerfile").read_text().rsplit("\nFROM ")[-1]
    return re.findall(rf"^{name} (.*)$", stage, re.MULTILINE)


def command_of(instruction: str) -> list[str]:
    [arguments] = instructions(instruction)
    return list(json.loads(arguments[arguments.index("[") :]))


def seccomp_profile(path: Path | None) -> dict[str, Any]:
    """Turns a profile in Docker's format into runc's, for this machine."""
    if path is None:
        return WITHOUT_IO_URING
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]

    def applies(rule: dict[str, Any]) -> bool:
        needs, unless = rule.get("includes", {}), rule.get("excludes", {})
        return (
            architecture in needs.get("arches", [architecture])
            and set(needs.get("caps", [])) <= set(CAPABILITIES)
            and architecture not in unless.get("arches", [])
            and not set(unless.get("caps", [])) & set(CAPABILITIES)
        )

    profile = json.loads(path.read_text())
    return {**profile, "syscalls": list(filter(applies, profile["syscalls"]))}


@dataclass
class RunOptions:
    """What `docker run` would be given."""

    hostname: str = "broker"
    # The last number of the container's address.
    host_number: int = 2
    user: int = 0
    capabilities: list[str] = field(default_factory=lambda: CAPABILITIES)
    environment: dict[str, str] = field(default_factory=dict)
    # The host's path for each path in the container.
    mounts: dict[str, Path] = field(default_factory=dict)
    is_read_only: bool = False
    seccomp: dict[str, Any] | None = None

    @property
    def address(self) -> str:
        return f"192.0.2.{self.host_number}"


class ContainerHost:
    """Moves this process into a network of its own, and starts containers in it."""

    def __init__(self, scratch: Path, binaries: Path, seccomp: Path | None) -> None:
        self.scratch = scratch
        self.binaries = binaries.resolve()
        self.seccomp = seccomp_profile(seccomp)
        self.containers: list[Container] = []
        self.started = 0
        self.hosts = scratch / "hosts"
        self.hosts.write_text("127.0.0.1 localhost\n")
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        run("ip", "link", "add", "containers", "up", "type", "bridge")
        run("ip", "address", "add", "192.0.2.1/24", "dev", "containers")

    def directory(self, files: dict[str, str] | None = None, owner: int = 0) -> Path:
        """A new directory to mount, with these files in it."""
        directory = self.scratch / f"directory-{len(os.listdir(self.scratch))}"
        directory.mkdir()
        os.chown(directory, owner, owner)
        for name, text in (files or {}).items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        return directory

    def start(self, options: RunOptions) -> "Container":
        self.started += 1
        container = Container(self, f"check-{os.getpid()}-{self.started}", options)
        self.containers.append(container)
        container.start()
        return container

    def remove_containers(self) -> None:
        while self.containers:
            self.containers.pop().remove()

    def print_logs(self) -> None:
        for container in self.containers:
            print(f"The log of {container.options.hostname}:\n{container.log()}")

    def make_root(self) -> Path:
        root = self.directory(
            {
                "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
                "etc/group": "root:x:0:\n",
                "etc/nsswitch.conf": "hosts: files\n",
                "usr/local/bin/springhare": "",
            }
        )
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        run(PACKAGING / "docker/install-files", root)
        return root


class Container:
    def __init__(self, host: ContainerHost, name: str, options: RunOptions) -> None:
        self.host = host
        self.name = name
        self.options = options
        self.bundle = host.directory({"log": ""})
        self.runc = ["runc", "--root", str(host.scratch / "runc")]
        self.process: subprocess.Popen[bytes] | None = None
        self.pid = 0

    def start(self) -> None:
        (self.bundle / "config.json").write_text(json.dumps(self.specification()))
        pid_file = self.bundle / "pid"
        with (self.bundle / "log").open("w") as log:
            self.process = subprocess.Popen(
                [*self.runc, "run", "--pid-file", pid_file, self.name],
                cwd=self.bundle,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        eventually("runc starts", lambda: pid_file.exists() or self.has_ended())
        self.pid = int(pid_file.read_text())

    def specification(self) -> dict[str, Any]:
        options, root = self.options, self.host.make_root()
        read_only = {
            **{
                f"/usr/{it}": Path("/usr", it) for it in ("bin", "sbin", "lib", "lib64")
            },
            "/usr/local/bin/springhare": self.host.binaries / "springhare",
            "/etc/hosts": self.host.hosts,
        }
        # Docker gives each VOLUME that nothing is mounted at a copy of the image's.
        volumes = {path: root / path[1:] for path in instructions("VOLUME")}
        binds = [
            {"destination": path, "source": str(source), "options": ["bind", mode]}
            for mode, mounts in (("ro", read_only), ("rw", volumes | options.mounts))
            for path, source in mounts.items()
            if source.exists()
        ]
        capabilities = options.capabilities if options.user == 0 else []
        variables = [f"{name}={value}" for name, value in options.environment.items()]
        return {
            "ociVersion": "1.0.2",
            "hostname": options.hostname,
            "root": {"path": str(root), "readonly": options.is_read_only},
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
                {"destination": "/sys", "type": "sysfs", "options": ["ro"]},
                *binds,
            ],
            "process": {
                "args": command_of("ENTRYPOINT") + command_of("CMD"),
                "cwd": "/",
                "env": [f"PATH={PATH}", *instructions("ENV"), *variables],
                "user": {"uid": options.user, "gid": options.user},
                "capabilities": dict.fromkeys(
                    ("bounding", "effective", "permitted"), capabilities
                ),
            },
            "hooks": {"createRuntime": [self.network_hook()]},
            "linux": {
                "namespaces": [
                    {"type": kind} for kind in ("pid", "mount", "uts", "ipc", "network")
                ],
                "seccomp": options.seccomp or self.host.seccomp,
            },
        }

    def network_hook(self) -> dict[str, Any]:
        """Connects the container to the bridge before its command starts.

        An address always gets the same hardware address, so that no neighbour's entry
        for an earlier container is out of date.
        """
        hardware = f"02:00:00:00:00:{self.options.host_number:02x}"
        script = f"""pid=$(jq .pid)
            ip link add "veth$pid" master containers up type veth \\
                peer eth0 address {hardware} netns "$pid"
            nsenter --target "$pid" --net sh -ec \\
                'ip address add {self.options.address}/24 dev eth0; ip link set eth0 up'
        """
        return {
            "path": "/bin/sh",
            "args": ["sh", "-ec", script],
            "env": [f"PATH={PATH}"],
        }

    def log(self) -> str:
        return (self.bundle / "log").read_text()

    def has_ended(self) -> bool:
        return self.process is None or self.process.poll() is not None

    def await_startup(self) -> "Container":
        eventually("it starts", lambda: STARTED in self.log() or self.has_ended())
        assert not self.has_ended(), "the container has ended"
        return self

    def refusal(self) -> str:
        """Waits for the container to fail, and returns its log."""
        assert self.process and self.process.wait(120) == 1
        return self.log()

    def stop(self) -> None:
        run(*self.runc, "kill", self.name, "TERM")
        assert self.process and self.process.wait(120) == 0

    def remove(self) -> None:
        if self.process and not self.has_ended():
            run(*self.runc, "kill", self.name, "KILL")
            self.process.wait()

    def succeeds(self, *command: str) -> bool:
        arguments = [*self.runc, "exec", self.name, *command]
        return subprocess.run(arguments, capture_output=True).returncode == 0

    def output_of(self, *command: str) -> str:
        arguments = [*self.runc, "exec", self.name, *command]
        return subprocess.check_output(arguments, text=True)

    def http_status(self, port: int, path: str, login: str) -> int:
        """Asks from the host, which the container sees as another machine."""
        credentials = base64.b64encode(login.encode()).decode()
        request = urllib.request.Request(
            f"http://{self.options.address}:{port}{path}",
            headers={"Authorization": f"Basic {credentials}"},
        )
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with without_proxy.open(request, timeout=60) as response:
                return int(response.status)
        except urllib.error.HTTPError as error:
            return error.code

    def amqp(self, tool: str, login: str, *arguments: str) -> str:
        """Runs one of amqp-tools on the host against this container."""
        url = f"--url=amqp://{login}@{self.options.address}"
        return subprocess.check_output([f"amqp-{tool}", url, *arguments], text=True)

    def store_message(self, login: str) -> None:
        self.amqp("declare-queue", login, "--durable", "--queue=orders")
        self.amqp("publish", login, "--persistent", "-r", "orders", "--body=kept")
        listing = ("rabbitmqctl", "--silent", "list_queues", "name", "messages")
        eventually("it is stored", lambda: "orders\t1" in self.output_of(*listing))

    def take_message(self, login: str) -> str:
        return self.amqp("get", login, "--queue=orders")
