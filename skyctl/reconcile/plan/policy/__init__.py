"""The `policy` of skyctl.yaml: its rules, and its hook, which runs in a process of its own."""
