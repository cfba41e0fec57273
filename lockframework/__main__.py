"""Runs the command line as `python -m lockframework`."""

from lockframework.cli import main

if __name__ == "__main__":
    main()
