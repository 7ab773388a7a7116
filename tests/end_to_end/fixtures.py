import json
import os
import re
import shutil
import signal
import subprocess
from types import SimpleNamespace

import pytest
from harness import BUILD, SAMESUM, TIMEOUT, eventually, ip
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture
def start(tmp_path):
    """Starts a program, with its output in files, and ends it after the test."""
    processes = []
    # A shell ignores it for what it starts in the background, and children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def start_one(*arguments, program=(SAMESUM,), **options):
        out, err = (tmp_path / f"process-{len(processes)}.{name}" for name in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            command = [*program, *map(str, arguments)]
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr, **options)
        process.output, process.errors = out.read_text, err.read_text
        processes.append(process)
        return process

    yield start_one
    for process in processes:
        process.kill()
        process.wait(TIMEOUT)


@pytest.fixture
def coordinator(start, tmp_path):
    state = tmp_path / "state"
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    process = start("serve", *ports, "--state", state, "--data-root", tmp_path, "--json")
    eventually(lambda: process.output().endswith("\n") or process.poll() is not None)
    addresses = json.loads(process.output())
    flag = ("--coordinator", addresses["listen"])
    return SimpleNamespace(process=process, state=state, flag=flag, **addresses)


@pytest.fixture
def hosts():
    """Three network namespaces, at 10.77.0.1 to 3, on a bridge that lies in a fourth."""
    switch, *names = (f"samesum-{os.getpid()}-{name}" for name in "sabc")
    made = []
    try:
        try:
            for name in [switch, *names]:
                ip("netns", "add", name)
                made.append(name)
            ip("-n", switch, "link", "add", "bridge", "up", "type", "bridge")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        for number, name in enumerate(names, 1):
            port = f"port{number}"
            ip("-n", switch, "link", "add", port, "type", "veth", "peer", "eth0", "netns", name)
            ip("-n", switch, "link", "set", port, "master", "bridge", "up")
            ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", name, "link", "set", device, "up")
        yield names
    finally:
        for name in made:
            ip("netns", "delete", name)


@pytest.fixture
def gpus(tmp_path_factory):
    """The environment of a machine with emulated GPUs."""
    folders = {"LD_LIBRARY_PATH": BUILD / "emulation", "TMPDIR": tmp_path_factory.mktemp("gpu")}

    def environment(**settings):
        named = {f"SAMESUM_EMULATED_{name.upper()}": value for name, value in settings.items()}
        return os.environ | {name: str(value) for name, value in (folders | named).items()}

    return environment


@pytest.fixture
def page():
    """It must raise no error, and ask no other server for anything."""
    with sync_playwright() as playwright:
        program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        trouble, hosts = [], set()
        page.on("pageerror", lambda error: trouble.append(error))
        page.on(
            "console",
            lambda m: re.search("Failed to (load|fetch)", m.text) or trouble.append(m.text),
        )
        page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
        yield page
        browser.close()
    assert not trouble
    assert len(hosts) == 1
