from itercast.cli import program

program()
