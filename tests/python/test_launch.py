"""Real processes, under each launcher."""

import os
import pathlib
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import plait
import pytest
from ranks import PLAIT, finish, launch_command, lines_of, python_command

SUM = """
    group = plait.init()
    assert plait.init() is group
    say(group.rank, group.size, group.all_reduce(np.array([group.rank + 1])))
"""


def test_alone_a_process_is_a_group_of_one():
    assert lines_of(finish(python_command(SUM))) == ["0 1 [1]"]


def test_run_sets_torchruns_variables_and_shares_out_the_cores():
    script = """
        names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"
        say(*[os.environ[name] for name in names], *sorted(os.sched_getaffinity(0)))
    """
    first, second = (line.split() for line in lines_of(finish(launch_command(2, script))))
    assert (first[:4], second[:4]) == (["0", "0", "2", "127.0.0.1"], ["1", "1", "2", "127.0.0.1"])
    if plait.num_threads() > 1:
        assert not set(first[4:]) & set(second[4:])


def test_run_ends_the_others_when_one_fails():
    done = finish(
        launch_command(3, "sys.exit(7) if os.environ['RANK'] == '1' else time.sleep(99)"), 30
    )
    assert (done.returncode, done.stderr) == (7, "plait: rank 1 exited with status 7\n")


def test_run_names_what_it_cannot_do():
    assert finish([*PLAIT, "run", "-n", "2", "--", "no-such-program"]).returncode == 127
    assert "from 1 to 1024, not 0" in finish([*PLAIT, "run", "-n", "0", "--", "true"]).stderr


def test_two_jobs_on_one_host_never_meet():
    script = """
        job = int(os.environ["JOB"])
        time.sleep(0.3 * (int(os.environ["RANK"]) == job))  # each job's early rank waits alone
        say(plait.init().all_gather(np.array([job])))
    """
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(lambda job: finish(launch_command(2, script), JOB=job), "01")
        assert [lines_of(run) for run in runs] == [["[0 0]"] * 2, ["[1 1]"] * 2]


def test_torchrun():
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    assert lines_of(finish(command + python_command(SUM))) == ["0 2 [3]", "1 2 [3]"]


def test_a_huge_message_goes_through_a_small_window_outside_dev_shm():
    script = """
        group = plait.init()
        x = np.full(64 << 20, group.rank + 1, np.float32)
        group.all_reduce(x, out=x)
        maps = [line.split() for line in open("/proc/self/maps")]
        ends = [[int(end, 16) for end in m[0].split("-")] for m in maps if "/memfd:plait" in m]
        window = sum(high - low for low, high in ends) / group.size
        say((x == 10).all(), 0 < window < 32 << 20, any("/dev/shm" in row[-1] for row in maps))
    """
    assert lines_of(finish(launch_command(4, script))) == ["True True False"] * 4


def mpirun(hosts, script, timeout=120):
    """Over TCP on loopback, with a letter for each rank's host."""
    plugin = pathlib.Path(plait.__file__).parent / "lib" / "libplait_mpi.so"
    if not shutil.which("mpirun.openmpi") or not plugin.exists():
        assert not os.environ.get("CI"), "the MPI tests must run in CI"
        pytest.skip("needs Open MPI, and Plait built with it")
    command = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    for name, value in [
        ("btl", "tcp,self"),
        ("pml", "ob1"),
        ("btl_tcp_if_include", "lo"),
        ("oob_tcp_if_include", "lo"),
    ]:
        command += ["--mca", name, value]
    for host in hosts:
        command += ["-n", "1", "env", f"PLAIT_HOST={host}", *python_command(script), ":"]
    return finish(command[:-1], timeout)


def test_mpirun_tells_hosts_apart_and_every_collective_crosses_them():
    script = f"""
        sys.path.insert(0, {str(pathlib.Path(__file__).parent)!r})
        from collective_cases import NAMED, assert_same, call, data, expected
        group = plait.init()
        for rows in [0, 7, 1_000_003]:
            inputs = [data(rank, rows) for rank in range(4)]
            for operation, names in NAMED.items():
                for name in [None, *names]:
                    result = call(group, operation, inputs[group.rank], 2, algorithm=name)
                    assert_same(result, expected(operation, inputs, group.rank, 2))
        x = inputs[group.rank].copy()
        after, before = (group.rank + 1) % 4, (group.rank - 1) % 4
        group.batch_send_recv([("send", x, after), ("recv", x, before)])
        assert_same(x, inputs[group.rank - 1])
        for _ in range(20):
            pair = group.split(group.rank // 2)
            total = pair.all_reduce(np.array(group.rank))
        say(group.rank, group.hosts, total)
    """
    hosts = [0, 1, 0, 0]
    assert lines_of(mpirun("abaa", script)) == [
        f"{r} {hosts} {5 if r > 1 else 1}" for r in range(4)
    ]


def test_mpirun_on_one_host():
    assert lines_of(mpirun("aa", SUM)) == ["0 2 [3]", "1 2 [3]"]


def test_mpirun_carries_a_message_over_2_gib():
    script = """
        group = plait.init()
        x = np.zeros((1 << 31) + 4096, np.uint8)
        marks = np.arange(1, 256) * (x.size // 255) - 1
        if group.rank == 0:
            x[marks] = np.arange(1, 256)
            x[-1] = 7
        group.broadcast(x, 0, out=x)
        say((x[marks[:-1]] == np.arange(1, 255)).all(), x[-1])
    """
    assert lines_of(mpirun("ab", script)) == ["True 7"] * 2


def test_mpirun_reports_a_mismatch_a_refusal_and_an_exit_across_hosts():
    script = """
        world = plait.init(timeout=None)
        first, second = world.split(0), world.split(0)
        calls = [
            lambda: first.all_reduce(np.ones(3 + world.rank)),
            lambda: second.all_reduce(np.ones(1 << 20), "xor" if world.rank else "sum"),
            lambda: sys.exit() if world.rank else world.barrier(),
        ]
        for call in calls:
            try:
                call()
            except plait.Error as error:
                say(error)
    """
    said = "\n".join(lines_of(mpirun("ab", script)))
    assert said.count("rank 1 passed 4 float64 values but rank 0 passed 3") == 2
    assert said.count("not supported with op=xor on MPI") == 2
    assert "barrier: rank 1 exited or was killed" in said


def test_mpirun_ends_the_job_when_a_rank_is_killed():
    script = """
        group = plait.init(timeout=None)
        say("joined")
        group.barrier()
        os.kill(os.getpid(), signal.SIGKILL) if group.rank else group.barrier()
    """
    done = mpirun("ab", script, timeout=60)
    assert done.returncode != 0 and "joined" in done.stdout
