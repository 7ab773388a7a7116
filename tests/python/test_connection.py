"""A client whose coordinator is frozen, or is not the one that it trusts."""

import signal
import subprocess

import pytest
from harness import ROOT, TIMEOUT, eventually, free_address

import samesum


def test_a_coordinator_of_another_authority_ends_the_wait(start, tmp_path):
    for name in ("own", "other"):
        command = [ROOT / "deploy" / "samesum-secrets", tmp_path / name]
        subprocess.run(command, check=True, capture_output=True, timeout=TIMEOUT)
    address, own = free_address(), tmp_path / "own"
    tls = ["--tls-cert", own / "tls.crt", "--tls-key", own / "tls.key"]
    server = start("serve", "--listen", address, "--http", "", *tls, cwd=tmp_path)
    eventually(server.output)
    assert samesum.Client(address, tls_ca=own / "ca.crt").get_value("key") is None
    with pytest.raises(samesum.Error, match="no coordinator answers"):
        samesum.Client(address, tls_ca=tmp_path / "other" / "ca.crt", wait=10**6).get_value("key")


@pytest.mark.slow
def test_pings_find_a_frozen_coordinator_before_a_call_times_out(coordinator):
    # Left alone, gRPC would wait a minute for a ping's answer.
    client = samesum.Client(coordinator.listen, wait=0.5, timeout=50)
    assert client.get_value("key") is None
    coordinator.process.send_signal(signal.SIGSTOP)
    with pytest.raises(samesum.Error, match="no coordinator answers"):
        client.get_value("key")
