"""`cudaaot build`."""

import json
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from cudaaot.builder.build import BuildResult, build_package, load_project, resolve_targets
from cudaaot.builder.manifest.project import COMPILERS, Project
from cudaaot.builder.manifest.read import parse_targets
from cudaaot.builder.settings import DEFAULT_TIMEOUT, Settings, resolve_settings
from cudaaot.errors import Error, TargetError
from .output import counted, echo_error, echo_json, error_text, human_size, json_option, printable
from .progress import show_progress


def _check_targets(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    try:
        parse_targets(value for value in values if value != "native")
    except TargetError as error:
        raise click.BadParameter(str(error)) from None
    return values


@click.command()
@click.argument("manifest", type=click.Path(path_type=Path), default=".")
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="Write here, not to build/NAME.cudaaot.")
@click.option(
    "--target",
    "targets",
    metavar="SM",
    multiple=True,
    callback=_check_targets,
    help="Build for this SM, or 'native', in place of [build]'s targets and ptx. Repeatable.",
)
@click.option("--compiler", type=click.Choice(COMPILERS), help="Use this in place of every module's compiler.")
@click.option(
    "-j", "--jobs", type=click.IntRange(1), metavar="N", help="Compilers to run at once. [default: what fits]"
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    help="Fail a job that takes longer. [default: 1800]",
)
@click.option("--cache-dir", type=click.Path(file_okay=False), help="Keep the cache here. [env: CUDAAOT_CACHE_DIR]")
@click.option("--no-cache", is_flag=True, help="Compile everything, and store no result.")
@click.option("--remote-cache", metavar="URL", help="Share results through this store. [env: CUDAAOT_REMOTE_CACHE]")
@click.option("--remote-cache-read-only", is_flag=True, help="Read from the remote cache, and add nothing to it.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on the workers of this Dask scheduler.")
@click.option("--explain", is_flag=True, help="Say why each job ran.")
@click.option("--depfile", type=click.Path(dir_okay=False), help="Write the inputs as a rule for Make or ninja.")
@click.option("--watch", is_flag=True, help="Build again whenever an input changes, until Ctrl-C.")
@json_option
def command(
    manifest: Path,
    output: str | None,
    targets: tuple[str, ...],
    compiler: str | None,
    no_cache: bool,
    explain: bool,
    depfile: str | None,
    watch: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Compile a manifest's sources into a package.

    MANIFEST is a cudaaot.toml, a pyproject.toml, or a folder that has one. The default is this folder.
    """
    started = time.monotonic()
    settings = resolve_settings(cache=not no_cache, **options)
    load = partial(load_project, manifest, tuple(map(str, resolve_targets(targets))), compiler)
    if watch:
        _watch(manifest, load, output, depfile, settings, explain=explain, as_json=as_json)
        return
    with show_progress() as progress:
        result = build_package(load(), output, depfile, settings, progress)
    if explain:
        _explain(result)
    if as_json:
        echo_json(_fields(result))
    else:
        click.echo(_summary(result, started))


def _watch(
    manifest: Path,
    load: Callable[[], Project],
    output: str | None,
    depfile: str | None,
    settings: Settings,
    *,
    explain: bool,
    as_json: bool,
) -> None:
    from cudaaot.builder.watch import Watch

    _stop_at_a_signal()
    with suppress(KeyboardInterrupt), closing(Watch(manifest, load, output, depfile, settings).rebuilds()) as rebuilds:
        for number, rebuild in enumerate(rebuilds):
            try:
                with show_progress() as progress:
                    result = rebuild.run(progress)
                line = json.dumps({**_fields(result), "error": None}) if as_json else _summary(result, rebuild.started)
            except BrokenPipeError:
                raise
            except (Error, OSError) as error:
                echo_error(error)
                if as_json:
                    click.echo(json.dumps({"package": None, "error": error_text(error)}))
            else:
                if explain:
                    _explain(result)
                click.echo(line)
            if number == 0:
                click.echo("watching for changes; Ctrl-C ends it", err=True)


def _stop_at_a_signal() -> None:
    """Make SIGTERM act as Ctrl-C does. A second signal, which `timeout` sends, must not cut the cleaning up short."""
    import signal

    def stop(number: int, frame: object) -> None:
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, lambda number, frame: None)
        raise KeyboardInterrupt

    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, stop)


def _explain(result: BuildResult) -> None:
    for line in [f"{job}: {reason}" for job, reason in result.reasons.items()] or ["no job ran"]:
        click.echo(printable(line), err=True)


def _fields(result: BuildResult) -> dict[str, object]:
    return {**vars(result), "package": str(result.package)}


def _summary(result: BuildResult, started: float) -> str:
    return (
        f"{printable(str(result.package))}: {counted(result.compiled + result.cached, 'image')} "
        f"({result.compiled:,} compiled, {result.cached:,} cached), "
        f"{human_size(result.package.stat().st_size)}, in {time.monotonic() - started:.1f} s"
    )
