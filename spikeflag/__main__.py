from spikeflag.cli import main

main()
