"""libsamesum, with a process for each rank."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, TIMEOUT, eventually, samesum
from namespaces import isolated

RANK_PROGRAM = (sys.executable, Path(__file__).with_name("rank.py"))
EIGHT_VALUES = BUILD / "examples" / "eight_values"
ANSWER = "= 0x3F4A4783"
TRANSPORTS = pytest.mark.parametrize("transport", ["shm", "tcp", "ucx"])
PEER_LOST, TIMED_OUT = 3, 4


def run(*command, **options):
    return subprocess.check_output(command, text=True, timeout=TIMEOUT, **options)


@pytest.fixture
def launch(start, tmp_path):
    def launch_ranks(size, *arguments, program=RANK_PROGRAM, **settings):
        settings = {"size": size, "store": tmp_path / "store", "secret": "s3cret"} | settings
        shared = os.environ | {f"SAMESUM_{key.upper()}": str(v) for key, v in settings.items()}
        return [
            start(*arguments, program=program, env=shared | {"SAMESUM_RANK": str(rank)})
            for rank in range(size)
        ]

    return launch_ranks


def output_of(process):
    assert process.wait(TIMEOUT) == 0, process.errors()
    return process.output()


@TRANSPORTS
def test_the_eight_values_have_one_sum(launch, tmp_path, transport):
    for size in range(1, 9):
        for rank in launch(size, program=[EIGHT_VALUES], transport=transport):
            assert ANSWER in output_of(rank)
            assert rank.errors() == ""
    assert not any((tmp_path / "store").iterdir())


@TRANSPORTS
@pytest.mark.parametrize("how", ["exit", "SIGKILL", "SIGSTOP"])
def test_a_lost_rank_is_named_by_all(launch, transport, how):
    frozen = how == "SIGSTOP"
    for rank in launch(3, "lose_rank_2", how, transport=transport, timeout=4 if frozen else 600)[
        :2
    ]:
        first, second = json.loads(output_of(rank))
        assert first[0] == (TIMED_OUT if frozen else PEER_LOST)
        assert first[1].startswith("rank 2 (")
        assert second == first


@pytest.mark.parametrize("victim", range(4))
def test_a_rank_that_dies_in_a_split_is_named_by_all(launch, victim):
    ranks = launch(4, "split_until_a_rank_dies")
    eventually(lambda: all("running" in rank.errors() for rank in ranks))
    ranks.pop(victim).kill()
    for rank in ranks:
        code, message = json.loads(output_of(rank))
        assert (code, message[:8]) == (PEER_LOST, f"rank {victim} (")


def test_a_group_with_no_name_may_not_use_the_common_folder(start, tmp_path):
    settings = {"TMPDIR": tmp_path, "SAMESUM_RANK": "0", "SAMESUM_SIZE": "2"}
    process = start(program=[EIGHT_VALUES], env=settings)
    assert process.wait(TIMEOUT) == 1
    assert "set SAMESUM_NAME" in process.errors()


def test_killed_ranks_leave_nothing_behind(launch, tmp_path):
    # Other programs write to the machine's /dev/shm meanwhile, so the ranks get their own.
    shm = tmp_path / "shm"
    shm.mkdir()
    program = [*isolated(f"mount --bind '{shm}' /dev/shm"), *RANK_PROGRAM]
    ranks = launch(3, "forever", program=program, transport="shm")
    eventually(lambda: all("running" in rank.output() for rank in ranks))
    assert "memfd:samesum" in Path(f"/proc/{ranks[1].pid}/maps").read_text()
    assert "libucp" not in Path(f"/proc/{ranks[1].pid}/maps").read_text()
    for rank in ranks:
        rank.kill()
        rank.wait(TIMEOUT)
    assert [*shm.iterdir(), *(tmp_path / "store").iterdir()] == []


def test_a_small_dev_shm_does_no_harm(launch):
    shrink = isolated("mount -t tmpfs -o size=1m none /dev/shm")
    for rank in launch(2, "ones", 1 << 20, program=[*shrink, *RANK_PROGRAM]):
        assert json.loads(output_of(rank)) == [2]


@pytest.mark.huge
@TRANSPORTS
def test_a_count_past_32_bits(launch, transport):
    for rank in launch(2, "huge", transport=transport):
        assert json.loads(output_of(rank)) == [7, 1]


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": "{}", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_PORT": "29500"},
        {
            "SLURM_PROCID": "{}",
            "SLURM_STEP_NUM_TASKS": "2",
            "SLURM_STEP_NUM_NODES": "1",
            "SLURM_JOB_ID": "7",
        },
    ],
)
def test_the_variables_of_torchrun_and_srun_are_enough(start, tmp_path, variables):
    def rank(number, **changes):
        own = {name: value.format(number) for name, value in variables.items()}
        return start(program=[EIGHT_VALUES], env={"TMPDIR": tmp_path} | own | changes)

    for number, process in enumerate([rank(0), rank(1)]):
        assert output_of(process).startswith(f"rank {number} of 2")
    spread = rank(0, LOCAL_WORLD_SIZE="1", SLURM_STEP_NUM_NODES="2")
    assert spread.wait(TIMEOUT) == 1
    assert "set SAMESUM_STORE" in spread.errors()


ONE_TASK = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1", "SLURM_JOB_ID": "7"}
TWO_TASKS = ONE_TASK | {"SLURM_PROCID": "{}", "SLURM_STEP_NUM_TASKS": "2"}
TWO_CHILDREN = {"RANK": "{}", "WORLD_SIZE": "2"}


@pytest.mark.parametrize(
    "variables",
    [
        ONE_TASK | TWO_CHILDREN,
        {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "1", "MASTER_PORT": "1"}
        | TWO_CHILDREN,
        # As a batch script exports them for all its tasks.
        TWO_TASKS | {"RANK": "0", "WORLD_SIZE": "2"},
        TWO_TASKS | {"RANK": "0", "WORLD_SIZE": "8", "SAMESUM_RANK": "{}", "SAMESUM_SIZE": "2"},
    ],
)
def test_one_launcher_under_another_makes_one_group(start, tmp_path, variables):
    def rank(number):
        own = {name: value.format(number) for name, value in variables.items()}
        store = {"SAMESUM_STORE": tmp_path} if "SAMESUM_RANK" in own else {"TMPDIR": tmp_path}
        return start(program=[EIGHT_VALUES], env=own | store)

    for number, process in enumerate([rank(0), rank(1)]):
        assert output_of(process) == f"rank {number} of 2: 0.790153682 {ANSWER}\n"


def test_variables_that_could_mean_two_groups_are_refused(start):
    both = TWO_TASKS | {"SLURM_PROCID": "1", "RANK": "5", "WORLD_SIZE": "8"}
    for variables, words in [
        (both, "SLURM_PROCID=1 and SLURM_STEP_NUM_TASKS=2, the other RANK=5 and WORLD_SIZE=8"),
        ({"SAMESUM_RANK": "1"}, "SAMESUM_RANK and SAMESUM_SIZE come together"),
    ]:
        process = start(program=[EIGHT_VALUES], env=variables)
        assert process.wait(TIMEOUT) == 1
        assert words in process.errors()
    # Whoever names the size asks no launcher.
    samesum("bench", "allreduce", "--ranks", 2, "--bytes", 4, env=both)


def test_two_launches_of_mpich_at_once_need_no_settings(start, tmp_path):
    # The first has a script between the launcher and each rank.
    launches = {2: ["sh", "-c", '"$0"; exit $?', EIGHT_VALUES], 3: [EIGHT_VALUES]}
    environment = os.environ | {"TMPDIR": tmp_path}
    started = {
        size: start("-n", size, *command, program=["mpiexec.hydra"], env=environment)
        for size, command in launches.items()
    }
    for size, launch in started.items():
        lines = sorted(output_of(launch).splitlines())
        assert lines == [f"rank {rank} of {size}: 0.790153682 {ANSWER}" for rank in range(size)]


def test_mpirun_needs_no_settings(tmp_path):
    flags = ["--allow-run-as-root", "--oversubscribe", "-n", "3"]
    stray = {"TMPDIR": tmp_path, "RANK": "0", "WORLD_SIZE": "1"}
    lines = run("mpirun", *flags, EIGHT_VALUES, env=os.environ | stray).splitlines()
    assert sorted(lines) == [f"rank {rank} of 3: 0.790153682 {ANSWER}" for rank in range(3)]


@pytest.mark.parametrize(
    ("ranks", "transport"),
    [
        *((3, name) for name in ("threads", "shm", "tcp", "ucx")),
        *(pytest.param(64, name, marks=pytest.mark.slow) for name in ("shm", "tcp")),
    ],
)
def test_the_benchmark_checks_its_bits_and_prints_a_line_for_each_size(ranks, transport):
    sizes = ["64", str(1 << 20)]
    result = samesum(
        "bench", "allreduce", "--ranks", ranks, "--transport", transport, "--bytes", *sizes
    )
    lines = [line.split() for line in result.stdout.splitlines()]
    assert [size for size, _ in lines] == sizes
    assert all(float(microseconds) > 0 for _, microseconds in lines)


def test_outside_programs_build_against_the_installed_copy(tmp_path):
    prefix, project = tmp_path / "prefix", tmp_path / "project"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    shutil.copytree(ROOT / "tests" / "outside", project)
    run("cmake", "-G", "Ninja", "-S", project, "-B", project / "b", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", project / "b")
    assert run(project / "b" / "from_cpp") == "3\n"
    assert run(project / "b" / "from_c") == "ok\n"

    (pc_file,) = prefix.rglob("samesum.pc")
    libraries = pc_file.parent.parent
    flags = run("pkg-config", "--cflags", "--libs", pc_file).split()
    source = ROOT / "examples" / "eight_values.c"
    run("cc", "-std=c99", "-pedantic-errors", source, *flags, "-o", tmp_path / "a.out")
    assert ANSWER in run(tmp_path / "a.out", env={"LD_LIBRARY_PATH": libraries})
    linked = run("ldd", libraries / "libsamesum.so")
    assert "libstdc++" in linked
    assert not any(name in linked for name in ("grpc", "protobuf", "libucp"))

    bench = [prefix / "bin" / "samesum", "bench", "allreduce", "--transport", "ucx", "--bytes", "4"]
    assert run(*bench).startswith("4 ")
    (libraries / "libsamesum_ucx.so").unlink()
    result = subprocess.run(bench, capture_output=True, text=True, timeout=TIMEOUT)
    assert (result.returncode, "UCX module" in result.stderr) == (3, True)
    assert run(*[word if word != "ucx" else "tcp" for word in bench]).startswith("4 ")
