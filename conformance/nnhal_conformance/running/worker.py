"""The process that loads the driver. It answers each case with a result, or does a job."""

import gc
import sys
from multiprocessing.connection import Connection

import nnhal
from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.running.examiner import Examiner
from nnhal_conformance.running.results import Result, Target


def serve(connection: Connection) -> None:
    target: Target = connection.recv()
    try:
        examiner = Examiner(target)
    except nnhal.Error as error:
        connection.send(error)
        return
    connection.send(examiner.facts)
    # The checks for leaks collect garbage often, and need not visit all that imports made.
    gc.freeze()
    while True:
        if callable(message := connection.recv()):
            try:
                connection.send(message(examiner))
            except nnhal.Error as error:
                connection.send(error)
            continue
        items, barred = message
        for item in items:
            try:
                case = item.draw(target.seed)[0].without(barred) if isinstance(item, Spec) else item
            except nnhal.InvalidModelError as error:
                connection.send((Result("skipped", str(error)), False))
                continue
            connection.send((examiner.examine(case), examiner.tainted))


if __name__ == "__main__":
    try:
        serve(Connection(int(sys.argv[1])))
    except (EOFError, BrokenPipeError, ConnectionResetError, KeyboardInterrupt):
        sys.exit()
