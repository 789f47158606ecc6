"""`skyctl controller`: prints what keeps a `watch` running. It installs nothing."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skyctl.cli.commands import watch
from skyctl.cli.flows.options import find_project, read_duration, read_inputs, require_project, start_folder

if TYPE_CHECKING:
    from skyctl.cli.commands.controller.daemon import Daemon

app = typer.Typer(help="Print a systemd unit or a Deployment that runs `watch`.")

_PASSING_ON: dict[str, Any] = {
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
    "options_metavar": "[OPTIONS] [OPTIONS OF WATCH]",
}
Name = Annotated[
    str | None, typer.Option(metavar="NAME", help="By default, skyctl-PROJECT, with the workspace if one is chosen.")
]


def _daemon(context: typer.Context, name: str | None) -> "Daemon":
    """Reads the other arguments as `watch` would, so that a mistake shows now, and not in a restart loop."""
    from skyctl.cli.commands.controller.daemon import Daemon
    from skyctl.reconcile.watch.remote import checked_url

    command = typer.main.get_group(watch.app).commands["watch"]
    values = command.make_context("watch", list(context.args), parent=context.find_root()).params
    watch.check_combination(values)
    read_duration("--interval", values["interval"])
    read_inputs(values["env"], values["var"])
    if values["git"]:
        values["git"] = checked_url(values["git"])
    values["verify_signatures"] = watch.signers_of(values["verify_signatures"])
    options = {
        max(item.opts, key=len): value
        for item in command.params
        if (value := values.get(item.name or "")) and value != item.default
    }
    project = find_project(context) if values["git"] else require_project(context)
    folder: Path = project.root if project else start_folder(context).resolve()
    return Daemon(name, project, folder, context.obj.workspace, options)


@app.command("systemd", **_PASSING_ON)
def for_systemd(
    context: typer.Context,
    name: Name = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Who it runs as. By default, you.")] = None,
) -> None:
    """Print a unit that runs `watch` on this machine."""
    from skyctl.cli.commands.controller.systemd import systemd_unit

    print(systemd_unit(_daemon(context, name), user), end="")


@app.command("kubernetes", **_PASSING_ON)
def for_kubernetes(
    context: typer.Context,
    image: Annotated[str, typer.Option(metavar="IMAGE", help="An image built from skyctl's Dockerfile.")],
    namespace: Annotated[str, typer.Option(metavar="NAME", help="Where the controller runs.")] = "skyctl",
    task_namespace: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Where it may run tasks. By default, as in skyctl.yaml.")
    ] = None,
    kube_context: Annotated[
        str | None, typer.Option("--context", metavar="NAME", help="Reach the cluster as this context of yours does.")
    ] = None,
    replicas: Annotated[int, typer.Option(min=1, metavar="N", help="One drives, and the others stand by.")] = 1,
    name: Name = None,
) -> None:
    """Print a Deployment that runs `watch`, with its rights."""
    from skyctl.cli.commands.controller.kubernetes import kubernetes_objects

    daemon = _daemon(context, name)
    print(kubernetes_objects(daemon, image, namespace, task_namespace or [], kube_context, replicas), end="")
