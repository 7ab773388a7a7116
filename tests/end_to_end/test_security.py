"""TLS, tokens and client certificates, for calls and for pages."""

import base64
import json
import os
import socket
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from types import SimpleNamespace

import grpc
import pytest
from api import NO_PROXY, Api
from harness import SAMESUM, TIMEOUT, bits_of, eventually, free_address, report, samesum, write_job

TOKEN = "s3cret-0123456789-abcdef"
FREE = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")

    def make(name, *flags):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        command = ["openssl", "req", "-x509", *key, *files, *flags]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=TIMEOUT)

    make("ca", "-addext", "keyUsage=keyCertSign")
    make("stranger")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1,IP:10.77.0.1")
    make("client", *signed)
    (folder / "token").write_text(TOKEN + "\n")
    return folder


def identity(keys, name):
    return ["--tls-cert", keys / f"{name}.pem", "--tls-key", keys / f"{name}.key"]


@pytest.fixture
def serve(start, tmp_path):
    def serve_with(*flags):
        process = start("serve", *FREE, "--json", *flags, cwd=tmp_path)
        eventually(lambda: process.output().endswith("\n") or process.poll() is not None)
        addresses = json.loads(process.output())
        flag = ["--coordinator", addresses["listen"]]
        return SimpleNamespace(process=process, flag=flag, **addresses)

    return serve_with


def open_page(keys, address, path, authorization="", name=None):
    context = ssl.create_default_context(cafile=keys / "ca.pem")
    if name:
        context.load_cert_chain(keys / f"{name}.pem", keys / f"{name}.key")
    handlers = [urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)]
    request = urllib.request.Request(
        f"https://{address}{path}", None, {"Authorization": authorization}
    )
    return urllib.request.build_opener(*handlers).open(request, timeout=TIMEOUT)


def http_status(*arguments, **options):
    try:
        with open_page(*arguments, **options) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def test_hosts_train_over_tls_and_no_secret_is_written(keys, hosts, start, tmp_path):
    environment = os.environ | {"SAMESUM_TOKEN": TOKEN, "SAMESUM_TLS_CA": keys / "ca.pem"}

    def on(host, *arguments):
        program = ["ip", "netns", "exec", host, SAMESUM]
        return start(*arguments, program=program, cwd=tmp_path, env=environment)

    job, flag = write_job(tmp_path, epochs=2), ["--coordinator", "10.77.0.1:7600"]
    on(hosts[0], "serve", "--listen", flag[1], "--http", "0.0.0.0:7601", *identity(keys, "server"))
    for host in hosts[1:]:
        on(host, "worker", *flag, "--threads", 1)
    client = on(hosts[2], "train", job, *flag, "--workers", 2, "--out", "remote")
    assert client.wait(TIMEOUT) == 0, client.errors()
    # The same variables do not get in the way of a command's own cluster.
    samesum("train", job, "--processes", 2, "--out", tmp_path / "local", env=environment)
    assert bits_of(tmp_path / "remote") == bits_of(tmp_path / "local")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]


def test_every_call_and_page_needs_the_token(keys, serve):
    server = serve(*identity(keys, "server"), "--token-file", keys / "token")
    tls = grpc.ssl_channel_credentials((keys / "ca.pem").read_bytes())
    with grpc.secure_channel(server.listen, tls, NO_PROXY) as channel:
        api = Api(channel)
        assert {"Join", "FetchFile", "SubmitStep"} < api.methods.keys()
        for name in api.methods:
            for metadata in ([], [("authorization", f"Bearer {TOKEN[:-1]}")]):
                with pytest.raises(grpc.RpcError) as refusal:
                    channel.unary_unary(api.path(name))(b"", metadata=metadata, timeout=TIMEOUT)
                assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED, name

    trusting = [*server.flag, "--tls-ca", keys / "ca.pem"]
    for command in ("status", "worker"):
        assert "--token-file" in samesum(command, *trusting, status=2).stderr
    assert report("status", *trusting, "--token-file", keys / "token")["workers"] == 0

    basic = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    for path in ("/", "/metrics", "/api/overview"):
        shown = ["", "Bearer wrong", "Basic", f"Bearer {TOKEN}", basic]
        assert [http_status(keys, server.http, path, one) for one in shown] == [401] * 3 + [200] * 2
    assert http_status(keys, server.http, "/healthz") == 200


def test_client_certificates_admit_only_those_of_the_authority(keys, serve):
    server = serve(*identity(keys, "server"), "--client-ca", keys / "ca.pem")
    status = ["status", *server.flag, "--tls-ca", keys / "ca.pem"]
    samesum(*status, *identity(keys, "client"))
    for flags in ([], identity(keys, "stranger")):
        assert "client certificate" in samesum(*status, *flags, "--wait", 1, status=3).stderr
    names = (None, "stranger", "client")
    assert [http_status(keys, server.http, "/metrics", name=n) for n in names] == [403, 403, 200]


def test_a_client_says_why_tls_failed(keys, serve):
    server = serve(*identity(keys, "server"))
    assert "--tls-ca" in samesum("status", *server.flag, "--wait", 1, status=3).stderr
    wrong = samesum("worker", *server.flag, "--tls-ca", keys / "stranger.pem", status=2)
    assert "must have a certificate from --tls-ca" in wrong.stderr
    unnamed = serve(*identity(keys, "client"), "--state", "other")
    wrong = samesum("status", *unnamed.flag, "--tls-ca", keys / "ca.pem", "--wait", 1, status=2)
    assert "that names that host" in wrong.stderr
    plain = serve("--state", "plain")
    wrong = samesum("status", *plain.flag, "--tls-ca", keys / "ca.pem", "--wait", 0, status=2)
    assert "TLS with" in wrong.stderr


def issue_until(keys, folder, seconds):
    """The flags for a certificate of a server or client, which ends that long from now."""
    (folder / "index").write_text("")
    settings = "database=index\nserial=serial\nnew_certs_dir=.\npolicy=any\ncopy_extensions=copy"
    (folder / "ca.cnf").write_text(f"[own]\n{settings}\n[any]\ncommonName=supplied\n")
    end = int(time.time()) + seconds
    for command in (
        f"req -new -key {keys}/server.key -subj /CN=brief -out brief.csr"
        " -addext subjectAltName=IP:127.0.0.1",
        f"ca -batch -config ca.cnf -name own -md sha256 -rand_serial -cert {keys}/ca.pem"
        f" -keyfile {keys}/ca.key -in brief.csr -out brief.pem -startdate 20200101000000Z"
        f" -enddate {time.strftime('%Y%m%d%H%M%SZ', time.gmtime(end))}",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, timeout=TIMEOUT)
    return ["--tls-cert", folder / "brief.pem", "--tls-key", keys / "server.key"], end


def test_a_worker_waits_for_an_expired_certificate_to_be_renewed(keys, start, tmp_path):
    # A coordinator does not start on one, so OpenSSL stands in for one that has outlived it.
    (_, certificate, _, key), _ = issue_until(keys, tmp_path, -60)
    address = free_address()
    flags = ["-accept", address, "-cert", certificate, "-key", key, "-alpn", "h2", "-www"]
    expired = start("s_server", *flags, program=["openssl"])
    worker = start("worker", "--coordinator", address, "--tls-ca", keys / "ca.pem")
    eventually(lambda: "certificate has expired" in worker.errors() or worker.poll() is not None)
    # By the time that another gives up, this one would have too.
    flags = ["--coordinator", address, "--tls-ca", keys / "ca.pem", "--wait", 3]
    assert "certificate has expired" in samesum("worker", *flags, status=3).stderr
    expired.kill()
    expired.wait(TIMEOUT)
    start("serve", "--listen", address, *FREE[2:], *identity(keys, "server"), cwd=tmp_path)
    eventually(lambda: "joining" in worker.errors() or worker.poll() is not None)
    assert worker.poll() is None, worker.errors()


def test_a_worker_whose_own_certificate_has_expired_may_be_started_again(keys, tmp_path):
    flags, _ = issue_until(keys, tmp_path, -60)
    assert "has expired" in samesum("worker", *flags, "--tls-ca", keys / "ca.pem", status=3).stderr
    assert "has expired" in samesum("serve", *FREE, *flags, cwd=tmp_path, status=2).stderr


def test_a_metric_shows_when_the_certificate_expires(keys, serve, tmp_path):
    flags, end = issue_until(keys, tmp_path, 3600)
    with open_page(keys, serve(*flags).http, "/metrics") as page:
        lines = page.read().decode().splitlines()
    assert f'samesum_certificate_expiry_timestamp_seconds{{flag="tls-cert"}} {end}' in lines


def test_half_measures_and_bad_files_are_refused(keys, tmp_path):
    (tmp_path / "short").write_text("hunter2")
    tls, token = identity(keys, "server"), ["--token-file", keys / "token"]
    for flags, error in [
        (["--listen", "0.0.0.0:0", *tls], "--listen: other hosts can reach"),
        (["--listen", "0.0.0.0:0", *token], "--listen: other hosts can reach"),
        (["--http", "0.0.0.0:0", *token], "--http: other hosts can reach"),
        (["--client-ca", keys / "ca.pem"], "--client-ca: needs --tls-cert"),
        (tls[:2], "come together"),
        ([*tls[:3], keys / "client.key"], "is not the key of"),
        (["--tls-cert", keys / "token", *tls[2:]], "holds no certificate"),
        (["--token-file", "missing"], "--token-file: missing: No such file"),
        (["--token-file", "short"], "a token has 16 to"),
    ]:
        free = [] if "--http" in flags else FREE[2:]
        result = samesum("serve", *free, *flags, cwd=tmp_path, status=2)
        assert error in result.stderr
        assert TOKEN not in result.stderr
        assert "hunter2" not in result.stderr


def test_a_token_does_not_leave_the_machine_in_the_clear(keys, hosts, start):
    flags = ["--coordinator", "10.77.0.1:7600", "--token-file", keys / "token"]
    client = start("status", *flags, program=["ip", "netns", "exec", hosts[1], SAMESUM])
    assert client.wait(TIMEOUT) == 2
    assert "in the clear" in client.errors()


def test_idle_connections_do_not_hold_up_the_pages(keys, serve):
    server = serve(*identity(keys, "server"))
    host, port = server.http.split(":")
    idle = [socket.create_connection((host, int(port))) for _ in range(100)]
    assert http_status(keys, server.http, "/metrics") == 200
    # None has been timed out to make room.
    for connection in idle:
        with connection, pytest.raises(BlockingIOError):
            connection.recv(1, socket.MSG_DONTWAIT)
