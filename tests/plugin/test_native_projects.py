"""A paired run compares two different trees however the project is built and installed, or fails.

The head is the faster side here, since a gain needs no confirming processes.
"""

import os
import shlex
import shutil
import subprocess
import sys
import venv

import pytest
from repositories import commit, git

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")

EXTENSION = """
#include <Python.h>
static PyObject *cost(PyObject *self, PyObject *none) { return PyLong_FromLong(%d); }
static PyMethodDef methods[] = {{"cost", cost, METH_NOARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", NULL, -1, methods};
PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&module); }
"""
PROJECT = '[project]\nname = "fast-kernels"\nversion = "1"\n[build-system]\n'
BACKENDS = {
    "setuptools": {
        "pyproject.toml": PROJECT + 'requires = ["setuptools"]',
        "setup.py": "from setuptools import *\n"
        "setup(ext_modules=[Extension('fastk._C', ['csrc/k.c'])])",
    },
    "scikit-build-core": {
        "pyproject.toml": PROJECT + 'requires = ["scikit-build-core"]\n'
        'build-backend = "scikit_build_core.build"\n'
        '[tool.scikit-build]\nwheel.packages = ["src/fastk"]',
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.18)\nproject(k C)\n"
        "find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)\n"
        "python_add_library(_C MODULE csrc/k.c WITH_SOABI)\ninstall(TARGETS _C DESTINATION fastk)",
    },
}
TEST = "import fastk\ndef test_it(devperf): devperf(steady, X, fastk.cost())"
PIP = "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"
AGAINST = "--devperf-against=HEAD"


def native_project(project, backend="setuptools", package="from ._C import cost"):
    """The base costs 3,000 µs, and the working tree 1,000."""
    files = {"csrc/k.c": EXTENSION % 3000, "src/fastk/__init__.py": package, **BACKENDS[backend]}
    for name, text in files.items():
        project.write(text, name, header="")
    project.write(TEST, "tests/test_it.py")
    commit(project, "build", "*.so", "*.egg-info", "_version.py")
    project.write(EXTENSION % 1000, "csrc/k.c", header="")


@pytest.fixture
def site(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), os.pathsep)
    return tmp_path / "site-packages"


def test_a_wheel_that_was_installed_by_name(project, site):
    native_project(project)
    subprocess.run([sys.executable, *PIP, f"--target={site}", "."], check=True)
    [origin] = site.glob("*.dist-info/direct_url.json")
    origin.unlink()
    result = project.run(AGAINST, process="forked")
    assert (result.verdicts, result.cases[0]["change_pct"]) == (["improved"], 200)

    project.write("from ._C import cost  # edited", "src/fastk/__init__.py", header="")
    stale = project.run(AGAINST, process="forked")
    assert stale.ret == pytest.ExitCode.USAGE_ERROR
    assert "Install the working tree again" in stale.text


@pytest.mark.parametrize(
    ("backend", "options"),
    [("scikit-build-core", []), ("setuptools", ["--config-settings=editable_mode=strict"])],
    ids=["scikit-build-core", "strict"],
)
def test_an_editable_install_with_files_outside_the_sources(project, tmp_path, backend, options):
    native_project(project, backend)
    venv.create(tmp_path, symlinks=True)
    [packages] = tmp_path.glob("lib/*/site-packages")
    shared = [path for path in sys.path if path.endswith("site-packages")]
    (packages / "shared.pth").write_text(
        "".join(f"import site; site.addsitedir({p!r})\n" for p in shared)
    )
    python = tmp_path / "bin/python"
    subprocess.run([python, *PIP, *options, "-e", "."], check=True)
    done = subprocess.run([python, "-m", "pytest", AGAINST], capture_output=True, text=True)
    assert (done.returncode, "utilization rose 200.0%" in done.stdout) == (0, True), done


@pytest.mark.parametrize(
    ("package", "missing"),
    [
        ("from ._C import cost", "fastk._C"),
        ("try: from ._C import cost\nexcept ImportError: cost = lambda: 9000", "fastk._C"),
        ("from . import _version\nfrom ._C import cost", "fastk._version"),
    ],
    ids=["extension", "optional extension", "generated file"],
)
def test_a_base_that_lacks_what_gets_built_fails_with_the_cure(project, package, missing):
    native_project(project, package=package)
    project.configure("pythonpath = src")
    include = f"-I{sys.base_prefix}/include/python{sys.version_info.major}.{sys.version_info.minor}"
    build = f"cc -shared -fPIC {include} csrc/k.c -o src/fastk/_C.so && touch src/fastk/_version.py"
    subprocess.run(build, shell=True, check=True)
    git(project.path, "commit", "-qm", "path", "pytest.ini")
    result = project.run(AGAINST, process="forked")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*its code imports {missing},*--devperf-against-build=COMMAND"])
    built = project.run(AGAINST, f"--devperf-against-build={build}", process="forked")
    assert built.verdicts == ["improved"]


BUILD = "mkdir -p lib && cc -shared -fPIC k.c -o lib/libk.so"


@pytest.fixture
def with_library(project):
    def make(location):
        project.write(f"""
            import ctypes
            def test_it(devperf): devperf(steady, X, ctypes.CDLL({location}).cost())
        """)
        project.write("int cost() { return 3000; }", "k.c", header="")
        commit(project, "lib")
        project.write("int cost() { return 1000; }", "k.c", header="")
        subprocess.run(BUILD, shell=True, check=True)
        return project

    return make


def test_a_library_on_the_loaders_path(with_library):
    project = with_library("'libk.so'")
    options = {"process": "new", "LD_LIBRARY_PATH": project.path / "lib"}
    result = project.run(AGAINST, f"--devperf-against-build={BUILD}", **options)
    assert result.verdicts == ["improved"]


def test_a_library_that_is_not_the_sides_own_fails(with_library, tmp_path):
    project = with_library("os.environ.get('LIBRARY', 'lib/libk.so').removeprefix('@')")

    def reason(*options, **environment):
        result = project.run(AGAINST, *options, process="forked", **environment)
        assert (result.ret, result.verdicts) == (1, ["error"])
        return result.cases[0]["reason"]

    assert "libk.so, which the base lacks. Build it" in reason()
    assert "OSError: lib/libk.so" in reason("--devperf-against-build=true")
    assert "libk.so, which is the head's" in reason(LIBRARY=f"@{project.path}/lib/libk.so")
    shared = shutil.copy(project.path / "lib/libk.so", tmp_path)
    assert "both sides have loaded the same binary (libk.so)" in reason(LIBRARY=shared)
    same_source = f"cp {project.path}/k.c . && {BUILD} -g"
    assert "the same binary" in reason(f"--devperf-against-build={same_source}")
    ignored = project.run(AGAINST, "--devperf-against-ignore=*.c", process="forked", LIBRARY=shared)
    assert ignored.verdicts == ["pass"]
    os.utime(project.path / "lib/libk.so", (0, 0))
    assert "k.c has changed since the working tree's binary" in reason(
        f"--devperf-against-build={BUILD}"
    )
    project.write("int cost() { return 3000; /* as before */ }", "k.c", header="")
    assert project.run(AGAINST, process="forked", LIBRARY=shared).verdicts == ["pass"]


@pytest.mark.parametrize("without", ["9000", "1 / 0", "pytest.skip()"])
def test_a_base_that_does_without_its_library_is_not_compared(project, without):
    project.write(f"""
        import ctypes, glob
        def test_it(devperf):
            found = [ctypes.CDLL(file).cost() for file in glob.glob("lib/*.so")]
            devperf(steady, X, found[0] if found else {without})
    """)
    project.write("int cost() { return 1000; }", "k.c", header="")
    commit(project, "lib")
    subprocess.run(BUILD, shell=True, check=True)
    result = project.run(AGAINST, process="forked")
    assert (result.ret, result.verdicts) == (1, ["error"])
    assert "libk.so, which the base lacks" in result.text


def test_a_worktree_whose_environment_points_at_another_clone(project, monkeypatch, tmp_path):
    project.write("def cost(): return 1000", "src/fastk/__init__.py", header="")
    project.write(TEST, "tests/test_it.py")
    project.write("import fastk", "tests/conftest.py", header="")
    commit(project)
    git(project.path, "worktree", "add", "-q", tmp_path / "feature")
    (tmp_path / "feature/src/fastk/__init__.py").write_text("def cost(): return 3000")
    monkeypatch.setenv("PYTHONPATH", str(project.path / "src"), os.pathsep)
    monkeypatch.chdir(tmp_path / "feature")
    result = project.run(AGAINST, process="forked")
    assert (result.verdicts, result.cases[0]["change_pct"]) == (["regressed"], -66.67)


def test_an_editable_install_of_a_copy_of_the_sources_is_refused(project, site, tmp_path):
    project.write(PROJECT + 'requires = ["setuptools"]', "pyproject.toml", header="")
    project.write("def cost(): return 1000", "src/fastk/__init__.py", header="")
    project.write(TEST, "tests/test_it.py")
    commit(project)
    copy = shutil.copytree(project.path, tmp_path / "copy", ignore=shutil.ignore_patterns(".git"))
    subprocess.run([sys.executable, *PIP, f"--target={site}", "-e", copy], check=True)
    project.configure(f"pythonpath = {copy / 'src'}")
    result = project.run(AGAINST, process="forked")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert f"another clone. Run: pip install -e {project.path}" in result.text


def test_a_shallow_submodule_gets_the_fetch_command(project, monkeypatch, tmp_path):
    git(tmp_path, "init", "-qb", "main", "inner")
    git(tmp_path / "inner", "commit", "-qm", "first", "--allow-empty")
    project.write("def test_it(devperf): devperf(steady, X)")
    commit(project)
    git(project.path, "submodule", "add", "-q", (tmp_path / "inner").as_uri(), "inner")
    git(project.path, "commit", "-qam", "with a submodule")
    git(tmp_path / "inner", "commit", "-qm", "second", "--allow-empty")
    git(project.path / "inner", "pull", "-q")
    git(project.path, "commit", "-qam", "a newer submodule")
    git(
        tmp_path,
        "clone",
        "-q",
        "--recurse-submodules",
        "--shallow-submodules",
        project.path,
        "clone",
    )
    monkeypatch.chdir(tmp_path / "clone")
    advice = project.run("--devperf-against=HEAD~1").text.partition("Fetch it: git ")[2]
    git(tmp_path, *shlex.split(advice))
    assert project.run("--devperf-against=HEAD~1").verdicts == ["pass"]
