"""Runs cells in one namespace. channel.ts describes what it reads and prints."""

import ast
import base64
import importlib
import inspect
import io
import json
import linecache
import os
import site
import sys
import traceback
import types
import warnings

LONGEST_VALUE = 200_000

# Private copies of the standard streams, so that a cell can neither read nor redirect them.
cells, stdout, stderr = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(2), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.environ.setdefault("MPLBACKEND", "Agg")
warnings.filterwarnings("ignore", message=".*non-(interactive|GUI).*")
driver = sys.modules["__main__"]
module = sys.modules["__main__"] = types.ModuleType("__main__")
sys.path[0] = ""
loop = None


def mark(text, after=""):
    for stream in (sys.stdout, sys.stderr):
        if not getattr(stream, "closed", True):
            stream.flush()
    for stream, rest in ((stderr, ""), (stdout, after)):
        stream.write((text + rest).encode())
        stream.flush()


def evaluate(tree, name, mode):
    global loop
    code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    value = eval(code, module.__dict__)
    if not code.co_flags & inspect.CO_COROUTINE:
        return value
    import asyncio

    loop = loop or asyncio.new_event_loop()
    return loop.run_until_complete(value)


def run(source, name):
    """Gives the value of the last statement, if that is an expression."""
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    tree = compile(source, name, "exec", ast.PyCF_ONLY_AST)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    evaluate(tree, name, "exec")
    return evaluate(ast.Expression(last.value), name, "eval") if last else None


def from_numpy(value):
    if type(value).__module__ != "numpy":
        raise TypeError
    return value.tolist()


def as_json(value):
    try:
        text = json.dumps(value, allow_nan=False, default=from_numpy)
    except Exception:
        text = json.dumps(repr(value))
    return text if len(text) <= LONGEST_VALUE else json.dumps(text[:LONGEST_VALUE] + "...")


def pictures_of(value):
    pyplot = sys.modules.get("matplotlib.pyplot")
    figures = [pyplot.figure(number) for number in pyplot.get_fignums()] if pyplot else []
    if hasattr(value, "savefig") and not isinstance(value, type) and value not in figures and not figures:
        figures.append(value)
    for figure in figures:
        drawn = io.BytesIO()
        try:
            figure.savefig(drawn, format="png", bbox_inches="tight")
        finally:
            if pyplot:
                pyplot.close(getattr(figure, "figure", figure))
        yield "png", drawn.getvalue()
    for kind in ("png", "svg"):
        show = getattr(value, f"_repr_{kind}_", None) if not isinstance(value, type) else None
        picture = show() if show else None
        if isinstance(picture, (bytes, str)):
            yield kind, picture if isinstance(picture, bytes) else picture.encode()
            return


def use_network(wanted, earlier):
    for name in earlier:
        os.environ.pop(name, None)
    os.environ.update(wanted)
    # urllib remembers the proxy that it first saw.
    if "urllib.request" in sys.modules and wanted.get("HTTPS_PROXY") != earlier.get("HTTPS_PROXY"):
        sys.modules["urllib.request"].install_opener(None)


def find_new_packages():
    own = site.getusersitepackages()
    if site.ENABLE_USER_SITE and own not in sys.path and os.path.isdir(own):
        site.addsitedir(own)
    importlib.invalidate_caches()


def serve():
    variables, pid = {}, os.getpid()
    for count, line in enumerate(cells, 1):
        cell = json.loads(line)
        use_network(cell["env"], variables)
        variables = cell["env"]
        find_new_packages()
        report = {"value": "null", "plots": []}
        mark(cell["begin"])
        try:
            value = run(cell["source"], f"<cell {count}>")
            pictures = list(pictures_of(value))[: cell["plots"]]
            report["plots"] = [{"type": kind, "base64": base64.b64encode(data).decode()} for kind, data in pictures]
            report["value"] = as_json(value)
        except BaseException as error:
            trace = error.__traceback__
            while trace and trace.tb_frame.f_code.co_filename == __file__:
                trace = trace.tb_next
            traceback.print_exception(type(error), error, trace)
            report["error"] = next(
                line for line in traceback.format_exception_only(type(error), error) if not line.startswith(" ")
            )[:2000]
        # A process forked by the cell must not report the cell's result or read the next cell.
        if os.getpid() != pid:
            os._exit(0)
        mark(cell["end"], json.dumps(report) + "\n")


serve()
