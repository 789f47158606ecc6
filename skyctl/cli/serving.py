"""What `watch --listen` runs as its server's process. It starts here so that plans read as the command prints them."""

from skyctl.cli.render.plan_markdown import plan_markdown
from skyctl.cli.render.plan_text import plan_text
from skyctl.server.process import run

if __name__ == "__main__":
    run(
        {
            "text": lambda proposal, _: plan_text(proposal.plan, proposal.request.destroy),
            "markdown": lambda proposal, project: plan_markdown(proposal.plan, project.name, project.workspace),
        }
    )
