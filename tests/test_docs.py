"""The manual's examples run, and do what it shows.

A page's blocks run in order, in one namespace and one folder. The comments that end a statement, on its last
line or straight below, show what it prints or raises, as in `# ValueError: ...`. An ellipsis is any text.
"""

import ast
import builtins
import contextlib
import doctest
import io
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import treadle as tr
from tests.manual import files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
COMMAND_IN_TEXT = re.compile(r"`(treadle [^`]*\.onnx[^`]*)`")
RUN_ELSEWHERE = {
    "pip install ": "tools/check_install.py",
    "mpiexec -n 2 python train.py": "tests/distributed/test_examples.py",
    "python train.py": "the page's Python blocks, which are that script",
}
AFTERWARDS = {
    "README.md": lambda names: abs(tr.load("standard.npy").std() - 1) < 1e-3,
    "training.md": lambda names: names["history"]["validation_accuracy"][-1] > 0.9,
    "layers.md": lambda names: (
        names["model"].accuracy_train_history[-1] > 0.9 and names["network"][1].slope.grad.any()
    ),
    "testing.md": lambda names: names["test_add"]() is None,
}
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_python(code, names, label="<manual>"):
    lines = code.splitlines()
    for statement in ast.parse(code).body:
        after = [lines[statement.end_lineno - 1].encode()[statement.end_col_offset :].decode().strip()]
        after += itertools.takewhile(lambda line: line.startswith("#"), lines[statement.end_lineno :])
        shown = "\n".join(line.removeprefix("# ") for line in after if line)
        program = compile(ast.Module([statement], []), label, "exec")
        with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            if failure := re.fullmatch(r"(tr\.)?(\w+(?:Error|Warning)): (.*)", shown, re.DOTALL):
                with pytest.raises(getattr(tr if failure[1] else builtins, failure[2])) as caught:
                    exec(program, names)
                assert isinstance(caught.value, tr.TreadleError | Warning)
                assert_shows(failure[3], str(caught.value))
            else:
                exec(program, names)
        if shown and not failure and ast.unparse(statement).startswith("print("):
            assert_shows(shown, printed.getvalue())


def assert_shows(shown, actual):
    matches = doctest.OutputChecker().check_output(
        shown, actual, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    assert matches, f"the manual shows\n{shown}\nbut the result is\n{actual}"


def run_command(line):
    words = shlex.split(line, comments=True)
    if words[0] == "make":
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    elif not line.startswith(tuple(RUN_ELSEWHERE)):
        words = ["python", "-m", *words] if words[0] == "treadle" else words
        assert words[0] == "python", f"nothing tests `{line}`"
        result = subprocess.run([sys.executable, *words[1:]], capture_output=True, text=True)
        assert result.returncode == 0, f"{line}\n{result.stdout}{result.stderr}"


@pytest.fixture(scope="module")
def given_files(tmp_path_factory):
    files.write(folder := tmp_path_factory.mktemp("manual"))
    return folder


@pytest.fixture
def scratch(given_files, tmp_path, monkeypatch):
    """A folder to work in, and a process that forgets `compat.install` afterwards."""
    monkeypatch.chdir(shutil.copytree(given_files, tmp_path / "work"))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    for name in "PYTHONPATH", "TREADLE_COMPAT":
        monkeypatch.setenv(name, os.environ.get(name, ""))

    def imitated():
        return [name for name in sys.modules if name.partition(".")[0] in ("caffe2", "mxnet", "onnxruntime")]

    before = {name: sys.modules[name] for name in imitated()}
    yield
    for name in imitated():
        del sys.modules[name]
    sys.modules.update(before)


@every_page
def test_the_examples_run(page, scratch, request):
    if page.name == "cuda.md":
        request.getfixturevalue("card")
    text, names = page.read_text(), {"__name__": "manual"}
    blocks = BLOCK.findall(text)
    assert 2 * len(blocks) == text.count("```")
    with tr.testing.seeded(0):
        for language, code in blocks:
            if language == "python":
                run_python(code, names, page.name)
            elif language == "sh":
                for line in code.splitlines():
                    run_command(line)
            else:
                assert language in ("", "text"), f"nothing runs a block of {language}"
                assert not re.search(r"^(import|from|python|treadle|make) ", code, re.M), "label this block"
        for line in COMMAND_IN_TEXT.findall(text):
            run_command(line)
        assert AFTERWARDS.get(page.name, bool)(names)


@pytest.mark.parametrize(
    "code",
    [
        "print(1 + 1)  # 3",
        "print(1 + 1)\n# 3",
        "tr.ones(1)\n# ValueError: ...",
        "tr.ones(-1)\n# ValueError: another message",
        "int('x')\n# ValueError: ...",
    ],
)
def test_an_example_that_shows_something_else_fails(code):
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        run_python(code, {"tr": tr})


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return ["", *[re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]]


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    text = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in text] == []


def test_the_reference_is_current():
    # In a process of its own, like the test of the public surface.
    program = "from tools.make_reference import *; assert PAGE.read_text() == page()"
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, f"run `python -m tools.make_reference`\n{result.stderr}"
