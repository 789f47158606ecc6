"""The rights that skyctl uses. docs/kubernetes-role.yaml grants exactly these, and a test runs under it."""

from collections.abc import Iterator
from typing import NamedTuple

from skyctl.model.provider import Check
from skyctl.providers.kubernetes.site import Site


class Right(NamedTuple):
    group: str
    resource: str
    verbs: str
    only_for: str = ""


RIGHTS = (
    Right("", "services", "get list create patch delete"),
    Right("", "secrets", "get create patch delete"),
    Right("", "configmaps", "get list create patch delete"),
    Right("", "persistentvolumeclaims", "get list create patch delete"),
    Right("", "pods", "list patch delete"),
    Right("", "pods/log", "get"),
    Right("", "pods/exec", "get create"),
    Right("", "events", "list"),
    Right("batch", "jobs", "get list create delete"),
    Right("apps", "statefulsets", "get list create delete"),
    Right("", "pods/portforward", "get create", "port-forward"),
    Right("networking.k8s.io", "ingresses", "get create patch delete", "`ports: Ingress`"),
    Right("apps", "statefulsets/scale", "patch", "autostop with no driver, or undoing a scale-down"),
    Right("rbac.authorization.k8s.io", "roles", "get create patch delete", "autostop with no driver"),
    Right("rbac.authorization.k8s.io", "rolebindings", "get create patch delete", "autostop with no driver"),
    Right("", "nodes", "list", "GPUs"),
)


def check_rights(site: Site) -> Iterator[Check]:
    fix = "Ask for the role in docs/kubernetes-role.yaml."
    for right in RIGHTS:
        resource, _, below = right.resource.partition("/")
        attributes = {"group": right.group, "resource": resource, "subresource": below}
        attributes |= {} if resource == "nodes" else {"namespace": site.api.namespace}
        reviews = {verb: {"spec": {"resourceAttributes": attributes | {"verb": verb}}} for verb in right.verbs.split()}
        denied = [
            verb
            for verb, body in reviews.items()
            if not (site.api.create("selfsubjectaccessreviews", body) or {})["status"]["allowed"]
        ]
        if denied:
            consequence = f", so {right.only_for} will not work" if right.only_for else ""
            yield Check(
                site.infra,
                None if right.only_for else False,
                f"may not {', '.join(denied)} {right.resource}{consequence}",
                fix,
            )
