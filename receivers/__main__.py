from receivers.cli import main

main(prog_name="receivers")
