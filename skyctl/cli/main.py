"""The `skyctl` command: its global options, and how errors become exit codes."""

import gc
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from skyctl import __version__
from skyctl.cli.commands.tree import Commands
from skyctl.cli.flows.options import Globals
from skyctl.cli.render import annotations, output, usage
from skyctl.errors import Rejected, SkyctlError

app = typer.Typer(
    name="skyctl",
    cls=Commands,
    help="Plan and apply ML clusters, jobs, services and pools from YAML kept in git.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


@app.callback(invoke_without_command=True)
def _globals(
    context: typer.Context,
    folder: Annotated[Path | None, typer.Option("-C", metavar="DIR", help="Look for the project from here.")] = None,
    workspace: Annotated[
        str | None,
        typer.Option("-w", "--workspace", metavar="NAME", envvar="SKYCTL_WORKSPACE", help="The workspace to use."),
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="SKYCTL_SERVER", help="Ask this `watch --listen`, with $SKYCTL_TOKEN."),
    ] = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"skyctl {__version__}" if version else context.get_help())
        raise typer.Exit
    context.obj = Globals(folder, workspace or "default", server, bool(workspace))


def _run() -> int:
    try:
        return int(app(prog_name="skyctl", standalone_mode=False) or 0)
    except typer.TyperException as error:  # typer would exit 2, which means "there are changes"
        output.error(*usage.explain(error))
    except Rejected as rejected:
        output.problems(rejected.problems)
    except SkyctlError as error:
        output.error(error.cause, error.fix)
    except (typer.Abort, KeyboardInterrupt):
        output.note("Interrupted.")
    except BrokenPipeError:
        pass
    except OSError as error:
        output.error(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error))
    return 1


def main() -> NoReturn:
    # A large plan makes millions of objects and frees few, so the default threshold would mostly rescan them.
    gc.set_threshold(200_000, 20, 50)
    # The search for pydantic's plug-ins reads the metadata of every installed package.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"
    # SIGINT too, as a script that starts us in the background leaves it ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    annotations.guard_streams()
    code = _run()
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        code = code or 1
    # Everything is committed and closed. An interrupted effect may still hold a thread, and it is safe to cut.
    os._exit(code)
