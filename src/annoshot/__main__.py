from annoshot.cli import main

main()
