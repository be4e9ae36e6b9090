"""Lets `python -m litenpu` stand for `litenpu`."""

from litenpu.cli import main

if __name__ == "__main__":
    main()
