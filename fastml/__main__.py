"""The command line: ``python -m fastml demo``."""

import argparse

import fastml


def main() -> None:
    parser = argparse.ArgumentParser("python -m fastml", description=fastml.__doc__)
    parser.add_argument("--version", action="version", version=fastml.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="run the five core kernels on data that needs no download")
    parser.parse_args()

    from fastml._demo import run

    run()


if __name__ == "__main__":
    main()
