from cudaaot.cli import main

main(prog_name="cudaaot")
