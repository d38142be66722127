"""The entry point of ``python -m skactive``."""

from skactive._cli.main import main

if __name__ == "__main__":
    main()
