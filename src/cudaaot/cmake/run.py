"""What CMake runs: the command line of the cudaaot that this file belongs to, whichever else Python could import."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).absolute().parents[2])
    if sys.argv[1:2] == ["describe"]:
        from cudaaot.cli.cmake import describe

        describe(sys.argv[2:])
    else:
        from cudaaot.cli import main

        main(prog_name="cudaaot")
