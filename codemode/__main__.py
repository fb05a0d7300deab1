from codemode.cli import main

main(prog_name="codemode")
