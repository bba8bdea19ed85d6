from branchsweep.cli.main import main

main()
