import sys

from driftwake.commands.app import main

sys.exit(main())
