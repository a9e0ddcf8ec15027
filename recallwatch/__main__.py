from recallwatch.cli.app import main

main()
