"""Runs a command, and dies by SIGKILL once its records are delivered: before the commit, or after it."""

import os
import signal
import sys

from driftwake.commands.app import main
from driftwake.tools.transaction_writer import TransactionWriter

if __name__ == "__main__":
    commit = TransactionWriter._commit

    def die(writer):
        writer._producer.flush()
        if sys.argv[1] == "after":
            commit(writer)
        os.kill(os.getpid(), signal.SIGKILL)

    TransactionWriter._commit = die
    main(sys.argv[2:])
