"""A mount of a web address or of a repository on the Hugging Face Hub, as a node gets it."""

import os
from collections.abc import Mapping
from dataclasses import replace

from skyctl.node.buckets import HUB_TOKEN, BucketUse, Download
from skyctl.spec.models.sources import repository_at


def download_use(path: str, url: str, variables: Mapping[str, str | None]) -> tuple[BucketUse, dict[str, str]]:
    """With the secrets for it. `variables` are the task's envs and secrets. The driver's own token is never used."""
    use = BucketUse(path, "http", url, None, (), download=Download(url))
    if (repository := repository_at(url)) is None:
        return use, {}
    from skyctl.providers.buckets import hub  # urllib3 is slow to import

    endpoint = variables.get("HF_ENDPOINT") or os.environ.get("HF_ENDPOINT") or hub.ENDPOINT
    token = (variables.get("HF_TOKEN") or "").strip()
    files = hub.list_files(repository, endpoint, token)
    download = Download(files.url, tuple(files.sizes), sum(files.sizes.values()), files.is_one_file)
    return replace(use, download=download), {HUB_TOKEN: token} if token else {}
