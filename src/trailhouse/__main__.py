from trailhouse.cli import main

main()
