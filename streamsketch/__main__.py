from streamsketch.cli import main

main()
