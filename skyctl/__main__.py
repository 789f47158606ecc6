from skyctl.cli.main import main

main()
