"""Builds of torch, and modes of a GPU, that this machine may not have."""

import pytest
import repositories

WITHOUT_DISTRIBUTED = """
    import sys, torch.distributed as dist
    for name in list(vars(dist)):
        if not name.startswith("__") and name != "ProcessGroup":  # such a build has a stub of it
            delattr(dist, name)
    dist.is_available = lambda: False
    sys.modules["torch.distributed.rendezvous"] = None
"""
EXCLUSIVE = """
    import virtual_machine

    def pytest_configure(config):
        patch = pytest.MonkeyPatch()
        patch.setattr(virtual_machine.VirtualCpu, "admits_one_process", lambda self: True)
        config.add_cleanup(patch.undo)
"""


def test_a_torch_without_distributed_measures_all_but_groups(project):
    project.write(WITHOUT_DISTRIBUTED, "stripped.py", header="")
    project.write("""
        def test_alone(devperf):
            devperf(kernel, X)

        def test_group(devperf):
            devperf.op("allreduce", [[64]], "float32", group=2)
    """)
    ini = project.path / "pytest.ini"
    ini.write_text(ini.read_text().replace("addopts = ", "addopts = -p stripped "))
    result = project.run("--devperf", process="new")
    assert (result.ret, result.verdicts) == (0, ["new", "skipped"])
    assert "no collective backend in this build" in result.cases[1]["reason"]


def test_a_device_that_admits_one_process(project):
    project.write(EXCLUSIVE, "conftest.py")
    project.write("def test_it(devperf): devperf(kernel, X)")
    project.run("--devperf-update")
    result = project.run("--devperf", SLOWDOWN=2)
    assert (result.verdicts, project.started) == (["regressed"], [])
    assert "judged in place: cpu is in exclusive-process mode" in result.text
    repositories.commit(project)
    paired = project.run("--devperf-against=HEAD")
    assert paired.ret == pytest.ExitCode.USAGE_ERROR
    assert "both sides need it at once" in paired.text
