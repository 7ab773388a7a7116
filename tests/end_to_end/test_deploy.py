"""The Debian package, and the files of deploy/ as far as they go without a scheduler."""

import functools
import json
import os
import re
import shlex
import signal
import stat
import subprocess
from string import Template

import pytest
import yaml
from harness import (
    BUILD,
    ROOT,
    SAMESUM,
    TIMEOUT,
    bits_of,
    eventually,
    free_address,
    ledger_of,
    report,
    samesum,
    write_job,
)

DEPLOY = ROOT / "deploy"
SECRETS = DEPLOY / "samesum-secrets"
SBATCH = DEPLOY / "slurm" / "train.sbatch"


def run(*command, status=0, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


@functools.cache
def known_to(command):
    return set(re.findall(r"--[\w-]+|SAMESUM_\w+", samesum(command, "--help").stdout))


def containers():
    """The arguments and variables of each container that runs samesum."""
    compose = yaml.safe_load((DEPLOY / "compose" / "compose.yaml").read_text())
    for service in compose["services"].values():
        if service["image"].startswith("samesum"):
            yield service.get("command", ["train"]), list(service.get("environment", []))
        if "healthcheck" in service:
            yield service["healthcheck"]["test"][2:], []
    for path in DEPLOY.glob("kubernetes/*/*.yaml"):
        for resource in yaml.safe_load_all(path.read_text()):
            if resource["kind"] in ("Deployment", "StatefulSet"):
                for container in resource["spec"]["template"]["spec"]["containers"]:
                    yield container["args"], [entry["name"] for entry in container.get("env", [])]


def test_containers_use_only_known_flags_and_variables():
    commands = set()
    for (command, *arguments), variables in containers():
        used = {argument.split("=")[0] for argument in arguments}
        used |= {name for name in variables if name.startswith("SAMESUM_")}
        assert used <= known_to(command), command
        assert "--insecure" not in used
        commands.add(command)
    assert commands == {"serve", "worker", "status", "train"}


def test_the_manual_uses_only_known_flags_and_variables():
    text = (ROOT / "docs" / "deploy.md").read_text().replace("\\\n", "")
    calls = re.findall(r"(?:samesum|client) (serve|worker|train|status) ([^#`\n]*)", text)
    assert calls
    for command, rest in calls:
        assert set(re.findall(r"--[\w-]+", rest)) <= known_to(command), rest
    assert set(re.findall(r"SAMESUM_\w+", text)) <= known_to("train")


def test_scripts_pass_shellcheck():
    run("shellcheck", SECRETS, SBATCH, *DEPLOY.glob("debian/p*"))


def test_secrets_are_private_and_can_be_renewed(tmp_path):
    def verify(*check, status=0):
        command = ["openssl", "verify", "-x509_strict", "-purpose", "sslserver", *check]
        run(*command, "-CAfile", "ca.crt", "tls.crt", cwd=folder, status=status)

    def kept():
        return [(folder / name).read_text() for name in ("ca.crt", "ca.key", "token")]

    folder = tmp_path / "new secrets"
    run(SECRETS, folder, "head.example", "10.1.2.3", "fd00::1")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    private = dict.fromkeys(["ca.key", "tls.key", "token"], 0o600)
    assert modes == private | {"ca.crt": 0o644, "tls.crt": 0o644}
    verify("-verify_hostname", "head.example", "-verify_ip", "10.1.2.3")
    verify("-verify_hostname", "localhost", "-verify_ip", "fd00::1")
    verify("-verify_hostname", "other.example", status=2)

    before = kept()
    run(SECRETS, folder, "other.example")
    for name in ("head:7600", "a,b", "", "1.2.3"):
        run(SECRETS, folder, name, status=2)
    verify("-verify_hostname", "other.example")
    assert kept() == before


def command_of(unit, **variables):
    """ExecStart, expanded as systemd would."""
    text = (DEPLOY / "systemd" / unit).read_text().replace("\\\n", " ")
    settings = dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))
    defaults = dict(pair.split("=", 1) for pair in settings["Environment"].split())
    used = re.findall(r"CREDENTIALS_DIRECTORY\}/(\S+)", settings["ExecStart"])
    assert used == re.findall(r"^LoadCredential=(.*):", text, re.MULTILINE)
    return shlex.split(Template(settings["ExecStart"]).substitute(defaults | variables))[1:]


def test_the_units_commands_make_a_cluster(start, tmp_path):
    secrets, address = tmp_path / "secrets", free_address()
    run(SECRETS, secrets)
    variables = {
        "CREDENTIALS_DIRECTORY": secrets,
        "STATE_DIRECTORY": tmp_path / "state",
        "CACHE_DIRECTORY": tmp_path / "cache",
        "DATA_ROOT": tmp_path,
        "LISTEN": address,
        "HTTP": "127.0.0.1:0",
        "COORDINATOR": address,
    }
    start(*command_of("samesum-coordinator.service", **variables))
    start(*command_of("samesum-worker.service", **variables))
    access = ["--tls-ca", secrets / "ca.crt", "--token-file", secrets / "token"]
    assert report("train", write_job(tmp_path), "--coordinator", address, *access)["step"]


@pytest.fixture
def sbatch(start, tmp_path):
    """Starts the Slurm script, with an `srun` that runs one task here."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for name, body in {
        "srun": 'while [ "$1" != samesum ]; do shift; done; echo $$ >"$TASK"; exec "$@"',
        "scancel": 'kill "$(cat "$TASK")"',
        "scontrol": 'echo "scontrol $*"',
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    environment = os.environ | {
        "PATH": f"{programs}:{SAMESUM.parent}:{DEPLOY}:{os.environ['PATH']}",
        "COORDINATOR_HOST": "127.0.0.1",
        "SLURM_JOB_ID": "7",
        "TASK": str(tmp_path / "task.pid"),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    scripts = []

    def submit(*arguments):
        script = start(
            SBATCH, *arguments, program=["bash"], env=environment, start_new_session=True
        )
        scripts.append(script)
        return script

    yield submit
    for script in scripts:
        if script.poll() is None:
            os.killpg(script.pid, signal.SIGKILL)


def test_the_slurm_script_is_queued_again_and_goes_on(sbatch, tmp_path):
    job, folder = write_job(tmp_path, epochs=10**7), tmp_path / "folder"
    first = sbatch(job, folder)
    eventually(lambda: any(map(ledger_of, folder.glob("state/*/"))) or first.poll() is not None)
    first.send_signal(signal.SIGUSR1)
    assert first.wait(TIMEOUT) == 128 + signal.SIGTERM, first.errors()
    assert first.output().endswith("scontrol requeue 7\n")

    steps = len(ledger_of(folder / "run")) + 5
    second = sbatch(job, folder, "--steps", steps)
    assert second.wait(TIMEOUT) == 0, second.errors()
    assert sorted(path.name for path in folder.iterdir()) == ["lock", "run"]
    samesum("train", job, "--steps", steps, "--workers", 1, "--out", tmp_path / "solo")
    assert bits_of(folder / "run") == bits_of(tmp_path / "solo")


def test_the_package_trains_an_example(tmp_path):
    packing = ["-B", tmp_path, "-D", "CPACK_DEBIAN_COMPRESSION_TYPE=gzip"]
    run(
        "cpack",
        "--config",
        BUILD / "CPackConfig.cmake",
        "-D",
        "CPACK_PACKAGE_CONTACT=test <test@localhost>",
        *packing,
    )
    (package,) = tmp_path.glob("*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    for name in ("libgrpc++", "libprotobuf", "libucx", "openssl"):
        assert name in depends
    assert not re.search("cuda|nvidia|nccl|-dev", depends)

    run("dpkg-deb", "--extract", package, tmp_path / "root")
    usr = tmp_path / "root" / "usr"
    assert len(list(usr.glob("lib/systemd/system/samesum-*.service"))) == 2
    assert os.access(usr / "bin" / "samesum-secrets", os.X_OK)
    program = usr / "bin" / "samesum"
    assert str(BUILD) not in run("readelf", "--dynamic", program)

    # Over UCX, so that the program must find its module too.
    job = usr / "share" / "samesum" / "examples" / "logistic.json"
    flags = ["--steps", "3", "--workers", "2", "--transport", "ucx", "--json"]
    packaged = json.loads(run(program, "train", job, *flags, cwd=tmp_path, env={}))
    built = report("train", job, "--steps", 3, "--out", tmp_path / "built")
    assert packaged["weights_sha256"] == built["weights_sha256"]
