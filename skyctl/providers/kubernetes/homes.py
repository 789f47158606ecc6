"""Gives a pod a home that it can write to, and that outlives its container. Pure.

An image's home is not known until it runs. So /root and /home are both put on the pod's own volume, which an init
container first fills from the image. `settle.sh.j2` deals with a home that is elsewhere.
"""

from skyctl.providers.kubernetes import names
from skyctl.providers.kubernetes.hardware import GPU_RESOURCE
from skyctl.providers.kubernetes.names import Json
from skyctl.templates import render

OWN_MOUNT = {"name": "skyctl-own", "mountPath": "/skyctl/own"}
_HOMES = ("/root", "/home")


def volume_mount_path(path: str) -> str:
    """A volume under `~` is reached by a link. It is the same link in every pod, as pods may share their home."""
    parts = ("^" if part == ".." else part for part in path.split("/") if part != ".")
    return path if path.startswith("/") else "/".join(("/skyctl/volumes", *parts))


def is_well_formed(spec: Json) -> bool:
    """If `pod_config` has made it malformed, the API server will say where."""
    match spec["containers"][0], spec.get("initContainers", []):
        case {"volumeMounts": [dict(), *_], "resources": {"requests": dict(), "limits": dict()}}, list():
            return True
    return False


def init_container(main: Json, name: str, script: str, *arguments: str) -> Json:
    """A quota or a policy asks the same of every container. Its requests are not added to the others'."""
    return {key: main[key] for key in ("image", "imagePullPolicy", "securityContext") if key in main} | {
        "name": name,
        "command": ["bash", "-c", script.replace("$", "$$"), "bash", *arguments],
        "resources": {
            part: {key: value for key, value in main["resources"][part].items() if key != GPU_RESOURCE}
            for part in ("requests", "limits")
        },
        "volumeMounts": [OWN_MOUNT],
    }


def with_own_home(spec: Json, is_job: bool) -> Json:
    """A Job's container never restarts, so its pod needs this only if its root is read-only."""
    if not is_well_formed(spec):
        return spec
    main, *others = spec["containers"]
    context = main.get("securityContext")
    is_read_only = isinstance(context, dict) and context.get("readOnlyRootFilesystem")
    if is_job and not is_read_only:
        return spec
    taken = {str(mount.get("mountPath")).rstrip("/") for mount in main["volumeMounts"]}
    folders = [folder for folder in (*_HOMES, *(["/tmp"] if is_read_only else [])) if folder not in taken]
    mounts = [OWN_MOUNT | {"mountPath": folder, "subPath": f"kept{folder}"} for folder in folders]
    init = init_container(main, names.HOME_CONTAINER, render("kubernetes/copy_homes.sh"), *folders)
    return spec | {
        "initContainers": [init, *spec.get("initContainers", ())],
        "containers": [main | {"volumeMounts": [*mounts, *main["volumeMounts"]]}, *others],
    }
