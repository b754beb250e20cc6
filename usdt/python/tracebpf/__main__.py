"""Runs a program so that each call of a Python function is a span while a tracer is attached."""

from __future__ import annotations

import argparse
import builtins
import io
import os
import pkgutil
import runpy
import sys
from types import ModuleType

from ._functions import trace_functions

# What Python itself calls. Under runpy's public functions, __main__ ends with the module's body.
run_as_main = getattr(runpy, "_run_module_as_main")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m tracebpf",
        usage="%(prog)s [--include GLOB] [--exclude GLOB] (SCRIPT | -m MODULE) [ARGUMENT...]",
        description=__doc__,
        epilog="Record it with `sudo tracebpf -p PID`, or put `sudo tracebpf --` before it.",
        allow_abbrev=False,
    )
    for option, meaning in ("--include", "only"), ("--exclude", "not"):
        parser.add_argument(
            option,
            action="append",
            default=[],
            metavar="GLOB",
            help=f"{meaning} these modules or packages; the script is __main__",
        )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def replace_main() -> ModuleType:
    """Pickle and multiprocessing look for the program's functions there."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    return module


def hide_own_frames(exception: BaseException) -> None:
    traceback = exception.__traceback__
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    sys.excepthook(type(exception), exception.with_traceback(traceback), traceback)


def main() -> None:
    parser = make_parser()
    options = parser.parse_args()
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        parser.error("name a script, or a module after -m")
    target = command[0]
    source = None
    # A folder or a zip file has an importer, and holds a __main__.py.
    if not options.is_module and pkgutil.get_importer(target) is None:
        try:
            with io.open_code(os.path.abspath(target)) as script:
                source = script.read()
        except OSError as error:
            parser.error(f"cannot open {target}: {error.strerror}; for a module, put -m before it")
    sys.argv[:] = command
    try:
        trace_functions(options.include, [*options.exclude, "runpy"])
    except RuntimeError as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    module = replace_main()
    try:
        if source is not None:
            module.__file__ = path = os.path.abspath(target)
            if not getattr(sys.flags, "safe_path", False):
                sys.path[0] = os.path.dirname(os.path.realpath(target))
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        elif options.is_module:
            run_as_main(target)
        else:
            sys.path.insert(0, os.path.abspath(target))
            run_as_main("__main__", alter_argv=False)
    except Exception as exception:
        hide_own_frames(exception)
        sys.exit(1)


if __name__ == "__main__":
    # Under its own name, since the program is about to take __main__, and the filters go by name.
    from tracebpf.__main__ import main as main_by_name

    main_by_name()
