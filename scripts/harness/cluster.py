"""Starts a cluster of three nodes on this machine."""

import os
import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .broker import Broker

NAMES = ("a", "b", "c")


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = (socket.create_server(("127.0.0.1", 0)) for _ in range(count))
        return [stack.enter_context(it).getsockname()[1] for it in listeners]


def own_cores(node: int) -> list[str]:
    """A prefix for the node's command, so that no two nodes pin shards to one core."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < len(NAMES):
        return []
    return ["taskset", "--cpu-list", ",".join(map(str, cores[node :: len(NAMES)]))]


@contextmanager
def three_nodes(
    command: list[str],
    directory: Path,
    ports: Sequence[int],
    route: Callable[[int, int], int] | None = None,
    protocols: Sequence[str] = ("stream",),
) -> Iterator[list[Broker]]:
    """Starts the nodes, and yields them once all accept clients.

    `ports` lists three ports for AMQP, three for HTTP and three for the cluster.
    Each further three, if there are any, are for the next flag in `protocols`.
    `route` gives the port by which one node reaches another, to put a relay between.
    """
    secret, own = directory / "secret", ports[6:9]
    if not secret.exists():
        secret.touch(0o600)
        secret.write_text(secrets.token_hex())
    with ExitStack() as stack:
        nodes = []
        for node, name in enumerate(NAMES):
            peer_ports = [
                route(node, it) if route and it != node else own[it] for it in range(3)
            ]
            peers = (
                f"{it}=127.0.0.1:{port}"
                for it, port in zip(NAMES, peer_ports, strict=True)
            )
            flags = [
                f"--node-name={name}",
                f"--cluster=127.0.0.1:{own[node]}",
                f"--peers={','.join(peers)}",
                f"--cluster-secret-file={secret}",
            ]
            for protocol, port in zip(protocols, ports[9 + node :: 3], strict=False):
                flags.append(f"--{protocol}=127.0.0.1:{port}")
            (directory / name).mkdir(exist_ok=True)
            broker = Broker(
                [*own_cores(node), *command, *flags],
                directory / name,
                ports[node],
                ports[3 + node],
            )
            nodes.append(stack.enter_context(broker))
        for broker in nodes:
            broker.connect().close()
        yield nodes
