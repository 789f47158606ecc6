"""Commands that open a way to a node."""

from typing import Annotated

import typer

from skyctl.cli.flows.options import Address, AnyAddress, Format, NodeRank, Output, open_session
from skyctl.cli.render import output

app = typer.Typer()


@app.command("exec")
def execute(
    context: typer.Context,
    address: Address,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="One argument is run by bash.")],
    node: NodeRank = 0,
) -> None:
    """Run a command on a node, and exit as it does."""
    import shlex

    from skyctl.reconcile.ops.access import nodes

    with open_session(context) as session:
        raise typer.Exit(
            nodes.execute(session, address, node, command[0] if len(command) == 1 else shlex.join(command))
        )


@app.command()
def ssh(context: typer.Context, address: Address, node: NodeRank = 0) -> None:
    """Open a shell on a node, on any provider."""
    from skyctl.node.control import INTERACTIVE_SHELL
    from skyctl.reconcile.ops.access import nodes

    with open_session(context) as session:
        raise typer.Exit(nodes.execute(session, address, node, INTERACTIVE_SHELL))


@app.command("ssh-config")
def ssh_config(context: typer.Context, address: AnyAddress = None, style: Output = Format.TEXT) -> None:
    """Print SSH config entries for nodes on SSH hosts and AWS."""
    from skyctl.reconcile.ops.access import nodes
    from skyctl.responses.access import SshConfigResponse, SshHostInfo
    from skyctl.responses.common import FORMAT_VERSION

    with open_session(context) as session:
        entries = nodes.ssh_entries(session, address)
    if style is Format.JSON:
        hosts = [SshHostInfo(alias=e.alias, address=e.address, workdir=e.workdir, options=e.options) for e in entries]
        output.print_json(SshConfigResponse(format_version=FORMAT_VERSION, hosts=hosts))
        return
    for entry in entries:
        lines = [f"# {entry.address} works in {entry.workdir}", f"Host {entry.alias}"]
        print(output.inert("\n".join([*lines, *(f"  {key} {value}" for key, value in entry.options), ""])))
    if not entries:
        output.note("Nothing has nodes on an SSH host or on AWS. `skyctl ssh` works on every provider.")


@app.command("port-forward")
def port_forward(
    context: typer.Context,
    address: Address,
    ports: Annotated[
        list[str], typer.Argument(metavar="[LOCAL:]PORT...", help="With `:PORT`, a free local one is chosen.")
    ],
    node: NodeRank = 0,
) -> None:
    """Reach a node's ports from this machine, until Ctrl-C."""
    from skyctl.cli.flows.forwarding import forward, read_pair
    from skyctl.reconcile.ops.access import nodes

    pairs = [read_pair(text) for text in ports]
    with open_session(context) as session:
        forward(nodes.live_node(session, address, node).runner, pairs)
