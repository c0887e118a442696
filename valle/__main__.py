from valle.cli.main import main

main()
