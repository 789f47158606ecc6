"""A pod of a stock image gives a task what a login has."""

from tests.e2e.support import declare, job
from tests.providers.kubernetes.test_jobs import pod_spec


def test_a_task_has_sudo_its_images_path_and_what_setup_added_below_the_guard(project, kube):
    setup = """
        set -e
        sudo mkdir -p /opt/tools
        cp /etc/skel/.bashrc ~/.bashrc
        echo 'activate_env() { echo activated; }' >>~/.bashrc
        echo 'PATH=/opt/tools:$PATH' | sudo tee /etc/profile.d/tools.sh >/dev/null
    """
    path = pod_spec(containers=[{"env": [{"name": "PATH", "value": "/image/bin:/usr/bin:/bin"}]}])
    declare(project, job("train", "activate_env; echo $PATH", setup=setup, config=path))
    project.apply()
    activated, found = project.run("logs", "train").stdout.splitlines()
    assert activated == "activated"
    assert found.startswith("/root/.skyctl/shims:/root/.local/bin:/opt/tools:/image/bin:/usr/bin:/bin:")
