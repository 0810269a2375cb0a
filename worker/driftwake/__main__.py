import sys

from driftwake.commands.app import main

if __name__ == "__main__":
    sys.exit(main())
