project: ssh-example
providers:
  ssh:
    groups:
      lab:
        hosts: [gpu1, gpu2]  # put your own here: any names that `ssh NAME` reaches with no prompt
