from covey_cli.main import main

main()
