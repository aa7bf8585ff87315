from coopdsl.cli.main import run

run()
