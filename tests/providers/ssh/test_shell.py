"""What a login on the host has, a task has."""

import shutil

from tests.e2e.support import cluster, declare, job
from tests.providers.ssh.engine import IMAGE
from tests.providers.ssh.lab import ON_LAB


def test_a_task_finds_the_accounts_tools_and_data_and_leaves_them_as_they_are(project, lab):
    lab.up(1, project)
    home = lab.home(1)
    for name in (".bashrc", ".profile"):
        shutil.copy(f"/etc/skel/{name}", home)
    with (home / ".bashrc").open("a") as file:
        file.write('export PATH=$HOME/miniconda3/bin:$PATH\n[ -z "$TMUX" ] && exec tmux\n')
    for name, text in {"miniconda3/bin/conda": "#!/bin/sh\necho conda 24\n", "data/set/train.csv": "1,2\n"}.items():
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(text)
        (home / name).chmod(0o777)
        (home / name).parent.chmod(0o777)
    profile = (home / ".bashrc").read_text()
    setup = "echo 'greet() { echo hello; }' >>~/.bashrc"
    declare(
        project,
        job("train", "cat ~/data/set/*; conda --version; greet; rm -r ~/data/*", setup=setup, resources=ON_LAB),
        cluster("dev", setup=setup, resources=ON_LAB),
    )
    project.apply()
    assert project.run("logs", "train").stdout == "1,2\nconda 24\nhello\n"
    assert project.run("exec", "dev", "--", "greet; ls ~/data; conda").stdout == "hello\nset\nconda 24\n"
    project.run("destroy", "--yes")
    lab.assert_nothing_is_left()
    assert ((home / "data/set/train.csv").read_text(), (home / ".bashrc").read_text()) == ("1,2\n", profile)


def test_a_container_has_sudo_and_keeps_its_images_path(project, lab):
    lab.up(1, project)
    lab.docker(1).registry()
    options = {"docker": {"run_options": ["--env PATH=/image/bin:/usr/bin:/bin"]}}
    script = "sudo -E mkdir /made && ls -d /made; [[ $PATH == *:/image/bin:/usr/bin:/bin:* ]]"
    declare(project, job("a", script, resources=ON_LAB | {"image_id": IMAGE}, config=options))
    project.apply()
    assert project.run("logs", "a").stdout == "/made\n"
