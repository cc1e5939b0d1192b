"""Collectives on real gloo ranks, timed on the virtual clock."""

import json
import os
import shutil
import subprocess
import sys
import uuid

import pytest

from pytest_devperf.ops import collectives

ALLREDUCE = """
    import torch.distributed as dist

    def allreduce(x, group):
        if dist.get_rank() == 1:
            spend(1000 * float(os.environ.get("SLOWDOWN", 1)))
        else:
            spend(900)
        dist.all_reduce(x, group=group)
        return x

    @pytest.fixture
    def ones(comm):
        return torch.ones(1 << 18)

    @pytest.mark.devperf(group=2, collective="allreduce")
    def test_own(devperf, comm, ones):
        assert (devperf(allreduce, ones, comm.ring(0)) == 2).all()
        assert devperf.result is None or devperf.result.row["Group"] == 2
"""


def test_every_collective_is_right_and_the_ranks_are_reused(project):
    project.write("""
        from pytest_devperf.ops import collectives

        @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
        @pytest.mark.parametrize("operator", collectives.OPERATORS, ids=lambda op: op.name)
        def test_it(devperf, operator, dtype):
            params = {"inner": 2} if "inner" in operator.params else {}
            devperf.op(operator.name, operator.layout.of_size(7, 33), dtype, group=4, **params)

        def test_lacking(devperf):
            devperf.op("allreduce", [[8]], "int16", group=4)
    """)
    result = project.run("--devperf-max-time=0.01", "--devperf-link-peak=1", "--devperf-report=out")
    result.assert_outcomes(passed=2 * len(collectives.OPERATORS), skipped=1)
    assert project.started == [4]
    assert "int16" in result.cases[-1]["reason"]
    factors = {case["operator"]: case["work"]["bus_factor"] for case in result.cases}
    assert (factors["allreduce"], factors["comm_gather"], factors["reduce"]) == (1.5, 0.75, 1)
    assert (project.path / "out/CPU/alltoall/result-bfloat16-group4.json").exists()
    ranks = result.cases[0]["measurement"]["details"]["ranks"]
    assert ranks["oversubscribed"] == (len(os.sched_getaffinity(0)) < 4)


def test_users_code_is_recorded_across_launches_and_gated(project):
    project.write(ALLREDUCE)
    project.run().assert_outcomes(passed=1)
    assert (
        project.run("--devperf-update", "--devperf-processes=2", "--devperf-link-peak=2").ret == 0
    )
    stored = json.loads((project.path / "baselines/cpu-virtual-1t-gloo-1x2.json").read_text())
    assert stored["details"]["test_it.py::test_own"]["processes"] == 2

    result = project.run("--devperf", SLOWDOWN=2)
    [case] = result.cases
    assert (result.ret, case["verdict"], case["change_pct"]) == (1, "regressed", -50)
    assert (case["row"]["Avg latency(us)"], case["row"]["Memory Size(MB)"]) == (2000, 1)
    assert case["bus_utilization_pct"] == 26.21
    ranks = case["measurement"]["details"]["ranks"]
    assert ranks["seconds"] == [0.0009, 0.002]
    assert ranks["straggler"] is not None


def test_paired_on_ranks(project):
    project.write(ALLREDUCE)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
        subprocess.run([*git, *step], check=True)
    project.write(ALLREDUCE.replace("1000 *", "100 *").replace("900", "500"))
    [case] = project.run("--devperf-against=HEAD", "--devperf-link-peak=2").cases
    assert (case["verdict"], case["change_pct"]) == ("improved", 100)


def test_communicators(project):
    project.write("""
        import torch.distributed as dist
        pytestmark = pytest.mark.devperf(group=4)

        def total(group, value):
            dist.all_reduce(x := torch.tensor(value), group=group)
            return x.item()

        def test_rings(comm):
            picked = [comm.next_ring(2) for _ in range(3)]
            assert picked == [comm.ring(0), comm.ring(1), comm.ring(0)]
            assert comm.named("norm") is comm.named("norm") not in picked
            x = torch.ones(1 << 16)
            dist.all_reduce(x, group=comm.ring(1), async_op=True)
            comm.wait_all()
            assert (x == comm.size).all()

        def test_hierarchy(comm):
            assert comm.next_ring(2) is comm.ring(0)
            nodes = comm.hierarchy(2)
            assert total(nodes.inner, comm.rank) == [1, 1, 5, 5][comm.rank]
            assert (nodes.leaders is not None) == (comm.rank in (0, 2))
            assert not nodes.leaders or total(nodes.leaders, comm.rank) == 2
            for inner in (1, 3):
                with pytest.raises(ValueError, match="size = inner . outer with inner > 1"):
                    comm.hierarchy(inner)

        def test_only_loopback(comm):
            total(comm.ring(0), 1)
            sockets = {os.readlink(f) for f in os.scandir("/proc/self/fd") if os.path.exists(f)}
            rows = [line.split() for name in ("tcp", "tcp6") for line in open(f"/proc/net/{name}")]
            listening = {r[1][:-5] for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in sockets}
            assert listening == {"0100007F"}
    """)
    project.run("-Wignore").assert_outcomes(passed=3)


def test_faults_name_the_rank_and_the_next_test_gets_fresh_ranks(project):
    project.write("""
        import time, torch.distributed as dist
        pytestmark = pytest.mark.devperf(group=2)

        def test_raises(comm):
            if comm.rank == 1:
                print("my last words")
                raise KeyError("mine")
            dist.barrier()

        def test_killed(comm):
            if comm.rank == 1:
                os.kill(os.getpid(), 9)
            time.sleep(5)

        def test_hangs(comm):
            time.sleep(600) if comm.rank == 1 else dist.barrier()

        def test_wrong(devperf, comm):
            def wrong_on_one(x):
                dist.all_reduce(x)
                return x + comm.rank
            devperf.op("allreduce", [[64]], "float32", impl=wrong_on_one)

        def test_after(comm):
            dist.barrier()
    """)
    result = project.run("--devperf-timeout=6")
    result.assert_outcomes(failed=4, passed=1)
    result.stdout.fnmatch_lines(
        [
            "rank 1 failed:",
            "*KeyError: 'mine'",
            "my last words",
            "rank 1 was killed by SIGKILL",
            "rank 1 gave no answer within 6 s*",
            "*in test_hangs: time.sleep(600)*",
            "allreduce: rank 1 failed:",
            "*wrong output*",
        ]
    )


@pytest.mark.skipif(sys.platform != "linux", reason="it is about Linux's scheduler")
@pytest.mark.parametrize(("cores", "policy"), [(3, "SCHED_BATCH"), (4, "SCHED_OTHER")])
def test_gloos_threads_take_no_core_away_where_cores_are_scarce(project, cores, policy):
    project.write(f"""
        from pytest_devperf.devices import host

        if in_worker():
            host.usable_cores = lambda: list(range({cores}))

        @pytest.mark.devperf(group=2)
        def test_it(comm):
            before = set(os.listdir("/proc/self/task"))
            comm.ring(1)
            started = map(int, set(os.listdir("/proc/self/task")) - before)
            assert set(map(os.sched_getscheduler, started)) == {{os.{policy}}}
            assert os.sched_getscheduler(0) == os.SCHED_OTHER
    """)
    project.run().assert_outcomes(passed=1)


def test_ranks_that_call_different_collectives(project):
    project.write("""
        import torch.distributed as dist
        pytestmark = pytest.mark.devperf(group=2)

        def test_differs(devperf, comm):
            devperf(lambda x: dist.broadcast(x, 1) if comm.rank == 0 else dist.all_reduce(x), X)

        def test_after(comm):
            dist.barrier()
    """)
    result = project.run("--devperf", "--devperf-timeout=6")
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.re_match_lines([r".*ranks? [01].* (gave no answer|failed|was killed)"])


def test_what_cannot_run_starts_no_rank(project):
    project.write("""
        def test_large(devperf): devperf.op("allreduce", [[1 << 30]], "float32", group=2)
        def test_copies(devperf): devperf.op("host2device", [[8]], "float32", group=2)
        def test_impl(devperf): devperf.op("allreduce", [[8]], "float32", group=2, impl=abs)
        def test_unmarked(devperf, comm): pass
    """)
    result = project.run("--devperf-max-memory=1MiB")
    result.assert_outcomes(skipped=2, failed=1, errors=1)
    assert result.text.count("@pytest.mark.devperf(group=2)") >= 2
    assert project.started == []


LAUNCHED = (
    ALLREDUCE
    + """
    @pytest.mark.devperf(group=2)
    def test_fails_on_one(comm):
        assert comm.rank == 0, "only rank one"

    def test_operator(devperf):
        devperf.op("allgather", [[64]], "float32", group=2)

    def test_too_many(devperf):
        devperf.op("allgather", [[64]], "float32", group=3)

    def test_alone(devperf):
        devperf(steady, X)
"""
)


@pytest.fixture
def two_hosts():
    """Two network namespaces joined by a cable: the command prefix for each."""
    names = [f"devperf{uuid.uuid4().hex[:6]}" for _ in range(2)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("network namespaces can't be made here")
    try:
        steps = [
            f"netns add {names[1]}",
            f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}",
        ]
        for number, name in enumerate(names, start=1):
            steps += [f"-n {name} addr add 10.77.0.{number}/24 dev cable"]
            steps += [f"-n {name} link set {link} up" for link in ("cable", "lo")]
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def test_two_torchrun_nodes(project, two_hosts):
    project.write(LAUNCHED)
    nodes = []
    for rank, prefix in enumerate(two_hosts):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
        launcher += [f"--node-rank={rank}", "--master-addr=10.77.0.1", "--master-port=29500"]
        arguments = ["--devperf-update", "--devperf-timeout=60", f"--devperf-json=run{rank}.json"]
        nodes.append(
            subprocess.Popen(
                [*prefix, *launcher, "-m", "pytest", *arguments, f"--junitxml=junit{rank}.xml"],
                env={**os.environ, "GLOO_SOCKET_IFNAME": "cable"},
                stdout=subprocess.PIPE,
                text=True,
            )
        )
    try:
        first, second = (node.communicate(timeout=240)[0] for node in nodes)
    finally:
        for node in nodes:
            node.terminate()
    print(first)
    assert [node.returncode for node in nodes] == [1, 1]
    assert "1 failed, 3 passed, 1 skipped" in first
    assert "rank 1 failed" in first
    assert "only rank one" in first
    assert not second.strip()
    assert not list(project.path.glob("*1.*"))
    classes = sorted(path.stem for path in (project.path / "baselines").iterdir())
    assert classes == ["cpu-virtual-1t", "cpu-virtual-1t-gloo-2x1"]
