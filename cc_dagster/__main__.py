from cc_dagster.cli import main

main(prog_name="cc-dagster")
