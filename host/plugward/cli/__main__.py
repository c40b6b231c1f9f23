from plugward.cli import main

main()
