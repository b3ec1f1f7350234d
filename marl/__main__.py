"""`python -m marl`, for where the `marl` command is not on the path."""

from marl.cli import main

if __name__ == "__main__":
    main()
