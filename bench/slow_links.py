"""An all-reduce between network namespaces, over links with a limited rate and a delay.

This process is the switch between them, since not every kernel has netem. It needs root.
"""

import fcntl
import heapq
import os
import select
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bench.common import SAMESUM, TIMEOUT_SECONDS, figure, output_of, table

BYTES_PER_SECOND = 50e6
DELAY_SECONDS = 0.001
PACKET_BYTES = 32_000
BUFFER_BYTES = 8 << 20
TUNSETIFF, IFF_TUN_WITHOUT_HEADERS = 0x400454CA, 0x1001


@contextmanager
def host(rank: int) -> Iterator[tuple[str, int]]:
    """A namespace's name, and the other end of its one link."""
    name = f"ss{os.getpid()}-{rank}"
    output_of(["ip", "netns", "add", name])
    try:
        with open("/dev/net/tun", "r+b", buffering=0) as link:
            fcntl.ioctl(
                link, TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TUN_WITHOUT_HEADERS)
            )
            output_of(["ip", "link", "set", name, "netns", name])
            output_of(["ip", "-n", name, "address", "add", f"10.77.0.{rank + 1}/24", "dev", name])
            output_of(["ip", "-n", name, "link", "set", name, "mtu", PACKET_BYTES, "up"])
            yield name, link.fileno()
    finally:
        output_of(["ip", "netns", "delete", name])


def switch(links: list[int], ranks: list[subprocess.Popen[str]]) -> None:
    """Until the ranks have ended. Each link has the rate in each direction."""
    sends_until, receives_until = dict.fromkeys(links, 0.0), dict.fromkeys(links, 0.0)
    events: list[
        tuple[float, bool, int, bytes]
    ] = []  # When a packet reaches the switch, or its host.
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (now := time.monotonic()) < deadline and (events or any(r.poll() is None for r in ranks)):
        while events and events[0][0] <= now:
            when, at_host, link, packet = heapq.heappop(events)
            if at_host:
                os.write(link, packet)
                continue
            receives_until[link] = max(when, receives_until[link] + len(packet) / BYTES_PER_SECOND)
            heapq.heappush(events, (receives_until[link] + DELAY_SECONDS, True, link, packet))
        for link in select.select(links, [], [], events[0][0] - now if events else 0.05)[0]:
            packet = os.read(link, PACKET_BYTES)
            sends_until[link] = (
                max(time.monotonic(), sends_until[link]) + len(packet) / BYTES_PER_SECOND
            )
            if packet[0] >> 4 == 4 and 1 <= packet[19] <= len(links):  # IPv4, to a host.
                heapq.heappush(events, (sends_until[link], False, links[packet[19] - 1], packet))


def seconds_on(count: int) -> float:
    with ExitStack() as stack:
        store = stack.enter_context(tempfile.TemporaryDirectory())
        hosts = [stack.enter_context(host(rank)) for rank in range(count)]
        ranks = []
        for rank, (name, _) in enumerate(hosts):
            place = {"SAMESUM_RANK": str(rank), "SAMESUM_SIZE": str(count), "SAMESUM_STORE": store}
            command = [str(SAMESUM), "bench", "allreduce", "--bytes", str(BUFFER_BYTES)]
            process = subprocess.Popen(
                ["ip", "netns", "exec", name, *command],
                env=os.environ | place,
                stdout=subprocess.PIPE,
                text=True,
            )
            ranks.append(stack.enter_context(process))
            stack.callback(process.kill)
        switch([link for _, link in hosts], ranks)
        if any(process.poll() != 0 for process in ranks):
            raise SystemExit("a rank has failed")
        return float(ranks[0].communicate()[0].split()[1]) / 1e6


def run(_rounds: int) -> str:
    def row(count: int) -> list[str]:
        seconds, least_sent = seconds_on(count), 2 * (count - 1) / count * BUFFER_BYTES
        return [
            str(count),
            figure(1000 * seconds),
            f"{least_sent / seconds / BYTES_PER_SECOND:.1%}",
        ]

    return table(["Ranks", "ms", "Of the link's rate"], map(row, (4, 8)))
