"""`skyctl mirror`."""

from pathlib import Path
from typing import Annotated

import typer

from skyctl.errors import SkyctlError, choose_from

app = typer.Typer()


@app.command()
def mirror(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to fill.")],
    tools: Annotated[list[str] | None, typer.Argument(metavar="[TOOL]...", help="Only these tools.")] = None,
    platform: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="linux-64 or linux-aarch64. The default is both.")
    ] = None,
    source: Annotated[str, typer.Option("--upstream", metavar="URL", help="Another mirror to copy from.")] = "",
) -> None:
    """Fill a folder with the tools that nodes may be given."""
    from skyctl.model.words import counted
    from skyctl.runtime.download import download
    from skyctl.runtime.lock import pins
    from skyctl.runtime.mirror import mirror_at
    from skyctl.runtime.tools import PLATFORMS, TOOLS

    for kind, chosen, known in (("tool", tools, TOOLS), ("platform", platform, PLATFORMS)):
        if unknown := [name for name in chosen or () if name not in known]:
            raise SkyctlError(f"there is no {kind} `{unknown[0]}`", choose_from(unknown[0], known))
    origin = mirror_at(source, Path.cwd(), "--upstream")
    for name in platform or PLATFORMS:
        pinned = pins()[name]
        builds = [build for build in pinned.builds.values() if not tools or build.tool in tools]
        packages = {pinned.installer, *(package for build in builds for package in build.packages)}
        for package in sorted(packages):
            download(package, origin, folder)
        print(f"{name}: {counted(len(packages), 'package')} for {', '.join(build.tool for build in builds)}")
