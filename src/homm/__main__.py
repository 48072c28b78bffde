from homm.cli.main import main

main()
