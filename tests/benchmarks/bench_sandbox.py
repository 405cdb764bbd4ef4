"""A sandboxed call, as the project grows and as the call writes more."""

TOOLS = """
import pathlib, uuid
from hostcore import tool

@tool(sandbox=True)
def write(files: int):
    for number in range(files):
        pathlib.Path(f"out/{number}").write_text(uuid.uuid4().hex)

@tool(sandbox=True, safe=True)
def read():
    return pathlib.Path("src/0/0/0").read_text()
"""


def fill(project, files):
    for number in range(files):
        folder = project / f"src/{number // 1000}/{number // 20 % 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / str(number % 20)).touch()


def run(bench):
    bench.sandbox.write("user/tools/boxed.py", TOOLS)
    (bench.sandbox.project / "out").mkdir()
    with bench.sandbox.open_sync() as env:
        for files in (100, 100_000):
            fill(bench.sandbox.project, files)
            among = f"in a project of {files:,}"
            bench.compare(
                f"a sandboxed call that reads a file, {among}", lambda: env.tool_call("read")
            )
            bench.compare(
                f"one that writes a file, {among}", lambda: env.tool_call("write", {"files": 1})
            )
        bench.compare(
            "one that writes 1,000 files", lambda: env.tool_call("write", {"files": 1000})
        )
