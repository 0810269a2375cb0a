"""Runs a throwaway Apache Kafka in the foreground, until Ctrl-C or SIGTERM."""

import argparse
import contextlib
import signal
import sys

from tests.brokers.local import LocalKafka


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.brokers", description=__doc__)
    parser.add_argument("--port", type=int, default=9092, help="on 127.0.0.1; 0 picks a free one (default: 9092)")
    port = parser.parse_args().port
    if not LocalKafka.available():
        sys.exit("This needs Java 17 or newer and Maven.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt), LocalKafka(port=port) as broker:
            print(f"Kafka is ready on {broker.bootstrap}; its log is {broker.folder / 'broker.log'}", flush=True)
            sys.exit(broker.process.wait())
    except RuntimeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
