"""The entry point. A command's module is imported only when it runs, so `--help` is quick."""

import gc
import os
import sys
from importlib import import_module

from patchmesh.cli.parser import build_parser


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its exit code."""
    gc.set_threshold(50_000)  # a short command is mostly imports, which create no garbage
    try:
        sys.exit(_run())
    except KeyboardInterrupt:
        sys.exit(130)


def _run() -> int:
    parser = build_parser(only=next((word for word in sys.argv[1:] if word[:1] != "-"), ""))
    args = parser.parse_args()
    if args.command is None:
        parser.print_help()
        return 2
    from patchmesh.cli.output import fail
    from patchmesh.runtime.signals import run_until_signal

    module, _, name = args.handler.partition(":")
    command = getattr(import_module(f"patchmesh.cli.commands.{module}"), name)
    try:
        code = run_until_signal(command(args))
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Python flushes stdout again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("PATCHMESH_DEBUG"):
            raise
        return fail(error, as_json=getattr(args, "json", False))
    return code
