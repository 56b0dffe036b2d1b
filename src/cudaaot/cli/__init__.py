"""The command line. Only this folder prints or exits."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from cudaaot import __version__
from cudaaot.errors import Error
from .output import echo_error, printable

# Each is the function `command` in the module of that name.
_COMMANDS = ("init", "build", "inspect", "verify", "diff", "export", "doctor", "cache")
_OBJECTS_PER_COLLECTION = 100_000


class _Commands(click.Group):
    """Imports a command only to run it, since a build with nothing to do must feel instant."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"cudaaot.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # Python's collector would take a tenth of a short command, in going through the modules and again at the exit.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader left, as `head` does. Keep the interpreter's last flush quiet too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(1)
        except (Error, OSError) as error:
            echo_error(error)
            ctx.exit(1)


def _print_cmake_dir(ctx: click.Context, option: click.Parameter, wanted: bool) -> None:
    if not wanted or ctx.resilient_parsing:
        return
    from .cmake import cmake_dir

    try:
        click.echo(os.fsencode(cmake_dir()))
    except (OSError, RuntimeError) as error:  # platformdirs raises the second for a user with no home folder
        click.echo(printable(f"error: cannot write the CMake package: {error}; set XDG_DATA_HOME"), err=True)
        ctx.exit(1)
    ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="cudaaot")
@click.option(
    "--cmake-dir",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_cmake_dir,
    help="Print the folder of the CMake package, for cudaaot_DIR, and exit.",
)
def main() -> None:
    """Compile CUDA kernels ahead of time into one package."""
