"""Hosts with several interfaces, names that move or fail, and both families of addresses."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, SAMESUM, TIMEOUT, eventually, free_address, ip, samesum
from namespaces import isolated

EIGHT_VALUES = BUILD / "examples" / "eight_values"


@pytest.fixture
def ranks_on(start, tmp_path):
    def start_ranks(hosts, *arguments, program=(EIGHT_VALUES,), **variables):
        variables |= {"SAMESUM_SIZE": str(len(hosts)), "SAMESUM_STORE": tmp_path / "store"}
        return [
            start(
                *arguments,
                program=["ip", "netns", "exec", host, *program],
                env=os.environ | variables | {"SAMESUM_RANK": str(rank)},
            )
            for rank, host in enumerate(hosts)
        ]

    return start_ranks


def add_dockers_bridge(host):
    """With a container on it, or the bridge would count as down."""
    for command in (
        "link add docker0 up type bridge",
        "address add 172.17.0.1/16 dev docker0",
        "link add outside up master docker0 type veth peer inside",
        "link set inside up",
    ):
        ip("-n", host, *command.split())
    eventually(lambda: b"state UP" in ip("-n", host, "link", "show", "docker0"))


def assert_all_have_the_sum(ranks):
    for rank in ranks:
        assert rank.wait(TIMEOUT) == 0, rank.errors()
        assert rank.output().endswith("= 0x3F4A4783\n")


def errors_of(ranks):
    assert [rank.wait(TIMEOUT) for rank in ranks] == [1] * len(ranks)
    return [rank.errors() for rank in ranks]


@pytest.mark.parametrize("network", ["auto", "ucx"])
def test_a_bridge_that_leads_nowhere_is_left_out(hosts, ranks_on, network):
    for host in hosts[:2]:
        add_dockers_bridge(host)
    places = [hosts[0], hosts[1], hosts[1], hosts[2]]
    assert_all_have_the_sum(ranks_on(places, SAMESUM_TIMEOUT="20", SAMESUM_NETWORK=network))


@pytest.mark.parametrize("variable", ["SAMESUM_INTERFACES", "UCX_NET_DEVICES"])
def test_a_join_over_the_wrong_interface_says_what_to_set(hosts, ranks_on, variable):
    for host in hosts[:2]:
        add_dockers_bridge(host)
    for error in errors_of(ranks_on(hosts[:2], SAMESUM_TIMEOUT="20", **{variable: "docker0"})):
        assert "no route to it" in error
        assert f"over docker0: set {variable}" in error


def test_ranks_of_one_machine_may_count_as_hosts_beside_other_machines(hosts, ranks_on):
    places = [hosts[0], hosts[0], hosts[1], hosts[1]]
    assert_all_have_the_sum(ranks_on(places, SAMESUM_TIMEOUT="20", SAMESUM_TRANSPORT="tcp"))


def test_a_join_needs_two_descriptors_for_each_peer_and_says_if_there_are_none(hosts, ranks_on):
    def within(limit):
        program = "prlimit", f"--nofile={limit}", EIGHT_VALUES
        settings = {"SAMESUM_TIMEOUT": "20", "SAMESUM_TRANSPORT": "tcp"}
        return ranks_on([hosts[0]] * 8, program=program, **settings)

    assert_all_have_the_sum(within(2 * 7 + 10))
    assert any("Too many open files" in error for error in errors_of(within(16)))


def test_hosts_with_only_ipv6_find_each_other(hosts, ranks_on):
    for number, host in enumerate(hosts[:2], 1):
        ip("-n", host, "-4", "address", "flush", "dev", "eth0")
        ip("-n", host, "address", "add", f"fd77::{number}/64", "dev", "eth0", "nodad")
    assert_all_have_the_sum(ranks_on(hosts[:2], SAMESUM_TIMEOUT="20"))


@pytest.mark.parametrize(
    ("variable", "carrier"), [("SAMESUM_PORTS", "tcp"), ("UCX_TCP_PORT_RANGE", "ucx")]
)
def test_ranks_keep_to_the_ports_that_they_are_given(hosts, ranks_on, variable, carrier):
    program = sys.executable, Path(__file__).with_name("rank.py")
    places = [hosts[0], hosts[1], hosts[1]]
    ranks = ranks_on(places, "forever", program=program, **{variable: "7100-7109"})
    eventually(lambda: all("running" in rank.output() for rank in ranks))
    assert ("libucp" in Path(f"/proc/{ranks[0].pid}/maps").read_text()) == (carrier == "ucx")

    def sockets(*flags):
        return ip("netns", "exec", hosts[0], "ss", "-HtnO", *flags).decode().splitlines()

    assert sockets("state", "established")
    assert all(":710" in line for line in sockets("state", "established"))
    if carrier == "tcp":
        assert sockets("--listening") == []
        assert not any("bbr" in line for line in sockets("--info"))


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("SAMESUM_PORTS", "7199-7100", 'must be a range of ports, such as 7100-7199, not "7199'),
        ("SAMESUM_PORTS", "7100", "all from 7100 to 7100 are in use"),
        ("SAMESUM_INTERFACES", "eth0, ib0", '"ib0" is not an interface that is up'),
        ("SAMESUM_NETWORK", "rdma", 'must be auto, tcp or ucx, not "rdma"'),
    ],
)
def test_a_wrong_setting_of_the_network_is_named_by_all(hosts, ranks_on, variable, value, words):
    for error in errors_of(ranks_on([hosts[0], hosts[1], hosts[1]], **{variable: value})):
        assert f"{variable}: {words}" in error


def test_a_newer_ucx_takes_the_settings(tmp_path):
    tool = shutil.which("ucx_info")
    assert tool, "this needs ucx_info of UCX 1.17 or later on the PATH, such as conda-forge's"
    for library in (Path(tool).resolve().parents[1] / "lib").glob("libuc[mpst].so.0"):
        (tmp_path / library.name).symlink_to(library)
    newer = os.environ | {"LD_LIBRARY_PATH": tmp_path, "UCX_LOG_LEVEL": "debug"}
    version = subprocess.check_output([tool, "-v"], text=True, timeout=TIMEOUT).split()[3]
    assert tuple(map(int, version.split("."))) >= (1, 17)
    result = samesum("bench", "allreduce", "--transport", "ucx", "--bytes", 4, env=newer)
    assert version in result.stderr
    assert "invalid configuration" not in result.stderr
    for setting in ("TX_SEG_SIZE", "RX_SEG_SIZE", "CONN_NB"):
        assert f"TCP_{setting}" in result.stderr


@pytest.mark.parametrize("wildcard", ["0.0.0.0:0", "[::]:0"])
def test_pages_and_calls_answer_in_both_families(hosts, start, tmp_path, wildcard):
    on_host = ["ip", "netns", "exec", hosts[0]]
    flags = ["--listen", wildcard, "--http", wildcard, "--insecure", "--json"]
    server = start("serve", *flags, program=[*on_host, SAMESUM], cwd=tmp_path)
    eventually(lambda: server.output().endswith("\n"))
    ports = {name: text.rpartition(":")[2] for name, text in json.loads(server.output()).items()}
    for host in ("127.0.0.1", "[::1]"):
        calls = start(
            "status", "--coordinator", f"{host}:{ports['listen']}", program=[*on_host, SAMESUM]
        )
        show = f"from scenes import fetch; print(fetch('http://{host}:{ports['http']}/healthz'))"
        pages = start("-c", show, program=[*on_host, sys.executable], cwd=Path(__file__).parent)
        assert (calls.wait(TIMEOUT), pages.wait(TIMEOUT)) == (0, 0)
        assert pages.output().strip() == "ok"


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("no-such-host:1", "the name does not resolve"),
        ("10.77.0.1:1", "it cannot be reached (Network is unreachable)"),
        ("127.0.0.1:1", "nothing listens there; start `samesum serve`"),
    ],
)
def test_a_client_says_why_there_is_no_coordinator(start, address, words):
    program = [*isolated("ip link set lo up", offline=True), SAMESUM]
    client = start("status", "--coordinator", address, "--wait", 0, program=program)
    assert client.wait(TIMEOUT) == 3
    assert words in client.errors()


def test_a_listener_that_never_answers_is_told_from_none():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        assert (
            "is silent" in samesum("status", "--coordinator", address, "--wait", 0, status=3).stderr
        )


def test_a_worker_follows_its_coordinator_to_a_new_address(start, tmp_path):
    port, names = free_address().rpartition(":")[2], tmp_path / "hosts"

    def serve_at(host):
        names.write_text(f"{host} head\n")
        return start("serve", "--listen", f"{host}:{port}", "--http", "", cwd=tmp_path)

    first = serve_at("127.0.0.2")
    program = [*isolated(f"mount --bind '{names}' /etc/hosts"), SAMESUM]
    # Left alone, gRPC would look the name up again only after 30 s.
    worker = start("worker", "--coordinator", f"head:{port}", "--wait", 20, program=program)
    eventually(lambda: "joining" in worker.errors() or worker.poll() is not None)
    first.terminate()
    first.wait(TIMEOUT)
    eventually(lambda: "waiting for a" in worker.errors().partition("joining")[2])
    serve_at("127.0.0.3")
    eventually(lambda: worker.errors().count("joining") == 2 or worker.poll() is not None)
    assert worker.poll() is None, worker.errors()
