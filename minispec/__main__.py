"""`python -m minispec` is the `minispec` command."""

from minispec.cli.main import main

if __name__ == "__main__":
    main()
