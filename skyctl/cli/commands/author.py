"""Commands for writing manifests. They touch neither state nor a provider."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skyctl.cli.flows.options import Envs, Format, Output, Vars, find_project, read_inputs, require_project
from skyctl.cli.render import output
from skyctl.errors import Problem, Rejected
from skyctl.model.words import counted

if TYPE_CHECKING:
    from skyctl.spec.loading.loader import Revision
    from skyctl.spec.models.manifest import Manifest

app = typer.Typer()

Files = Annotated[
    list[Path] | None, typer.Argument(metavar="[FILE]...", help="Manifests or SkyPilot files. By default, the project.")
]


class SchemaName(StrEnum):
    MANIFEST = "manifest"
    PROJECT = "project"


class Rendering(StrEnum):
    YAML = "yaml"
    JSON = "json"


AsData = Annotated[Rendering, typer.Option("-o", "--output", help="How to print the result.")]


class Drawing(StrEnum):
    MERMAID = "mermaid"
    DOT = "dot"
    JSON = "json"


def _load(
    context: typer.Context, files: list[Path] | None, env: list[str] | None, var: list[str] | None
) -> list["Revision"]:
    from skyctl.spec.loading.loader import check_envs_are_used, load_file, load_revision
    from skyctl.spec.settings.project import PROJECT_FILE, load_project

    inputs = read_inputs(env, var)
    revisions: list[Revision] = [] if files else [load_revision(require_project(context), inputs)]
    problems = []
    for file in files or ():
        try:
            if file.name == PROJECT_FILE:
                load_project(file.absolute().parent)
            else:
                revisions.append(load_file(file, find_project(context, file.absolute().parent), inputs))
        except Rejected as rejected:
            problems += rejected.problems
    if problems:
        raise Rejected(problems)
    check_envs_are_used(revisions, inputs)
    return revisions


def _judged(context: typer.Context, revision: "Revision") -> "Revision":
    """Checks where state is, the providers' settings, and the policy."""
    from skyctl.providers.registry import Providers
    from skyctl.spec.settings.policy import NO_POLICY

    project = require_project(context)
    _ = project.state_location
    unnamed = Providers(project).unnamed
    if project.policy is NO_POLICY:
        return revision
    from skyctl.reconcile.plan.policy.verdict import judge  # slow to import

    if (verdict := judge(project, revision, unnamed)).problems:
        raise Rejected(verdict.problems)
    return verdict.revision


def _contents(revisions: list["Revision"]) -> tuple[list["Manifest"], list[Problem]]:
    manifests = [item.manifest for revision in revisions for item in revision.declared.values()]
    return manifests, [warning for revision in revisions for warning in revision.warnings]


def _warn(warnings: list[Problem]) -> None:
    for warning in warnings:
        output.warning(str(warning))


@app.command()
def init(
    context: typer.Context,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="By default, the current folder.")] = None,
    name: Annotated[
        str | None, typer.Option(metavar="NAME", help="The project's name. By default, the folder's.")
    ] = None,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="DIR", help="Write a manifest for each SkyPilot file under DIR.")
    ] = None,
) -> None:
    """Start a project."""
    from skyctl.cli.flows.scaffold import start_project

    start_project(folder or context.obj.folder or Path(), name, source)


@app.command()
def validate(
    context: typer.Context, files: Files = None, env: Envs = None, var: Vars = None, style: Output = Format.TEXT
) -> None:
    """Check manifests, and report every error."""
    from skyctl.responses.authoring import ValidateResponse
    from skyctl.responses.common import FORMAT_VERSION, problem_info

    errors: list[Problem] = []
    try:
        revisions = _load(context, files, env, var)
        manifests, warnings = _contents(revisions if files else [_judged(context, revisions[0])])
    except Rejected as rejected:
        manifests, warnings, errors = [], [], rejected.problems
    if style is Format.JSON:
        report: ValidateResponse = {
            "format_version": FORMAT_VERSION,
            "valid": not errors,
            "addresses": [manifest.address for manifest in manifests],
            "errors": list(map(problem_info, errors)),
            "warnings": list(map(problem_info, warnings)),
        }
        output.print_json(report)
    _warn(warnings)
    if errors:
        raise Rejected(errors)
    if style is Format.TEXT:
        print(f"Valid: {counted(len(manifests), 'manifest')}.")


@app.command()
def render(
    context: typer.Context,
    files: Files = None,
    env: Envs = None,
    var: Vars = None,
    style: AsData = Rendering.YAML,
) -> None:
    """Print manifests in normal form, with defaults filled in."""
    from skyctl.spec.loading.paths import seen_from

    revisions = _load(context, files, env, var)
    _warn(_contents(revisions)[1])
    forms = [
        seen_from(item.manifest.normal_form(), each.folder) for each in revisions for item in each.declared.values()
    ]
    (output.print_json if style is Rendering.JSON else output.print_yaml)(forms)


@app.command()
def graph(
    context: typer.Context,
    files: Files = None,
    var: Vars = None,
    style: Annotated[Drawing, typer.Option("-o", "--output", help="How to print the result.")] = Drawing.MERMAID,
) -> None:
    """Print the dependency graph."""
    from skyctl.cli.render.graph import as_dot, as_json, as_mermaid

    drawn = as_json(_contents(_load(context, files, None, var))[0])
    if style is Drawing.JSON:
        output.print_json(drawn)
    else:
        print(as_dot(drawn) if style is Drawing.DOT else as_mermaid(drawn))


@app.command()
def schema(
    name: Annotated[
        SchemaName, typer.Argument(metavar="[manifest|project]", help="A manifest's (the default), or skyctl.yaml's.")
    ] = SchemaName.MANIFEST,
    style: AsData = Rendering.JSON,
) -> None:
    """Print a JSON Schema, for editors."""
    from skyctl.spec.schema import SCHEMAS, schema_text

    if style is Rendering.YAML:
        output.print_yaml([SCHEMAS[name]()])
    else:
        print(schema_text(name), end="")
