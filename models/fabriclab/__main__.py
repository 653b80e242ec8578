from fabriclab.cli import main

main(prog_name="fabriclab")
