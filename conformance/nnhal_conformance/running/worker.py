"""The process that loads the driver. It answers each case with a result, or does a job."""

import gc
import pickle
from typing import Any

import nnhal
from nnhal.driver import AgentLost, Channel
from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.running.checker import Checker
from nnhal_conformance.running.results import Cell, Result, Target


def main(channel: Channel) -> None:
    """Runs until the host kills it."""

    def send(answer: object) -> None:
        channel.send([pickle.dumps(answer)])

    def receive() -> Any:
        message = channel.receive()
        assert message is not None
        return pickle.loads(message.parts[0])

    target: Target = receive()
    try:
        checker = Checker(target)
    except nnhal.Error as error:
        send(error)
        return
    send(checker.facts)
    # The checks for leaks collect garbage often, and need not visit all that imports made.
    gc.freeze()
    while True:
        if callable(message := receive()):
            try:
                send(message(checker))
            except nnhal.Error as error:
                send(error)
            continue
        items, excluded = message
        for item in items:
            try:
                listed = isinstance(item, Spec)
                result = _of(checker, item, excluded) if listed else checker.check(item)
                send((result, checker.tainted))
            except AgentLost as error:
                send(error)


def _of(checker: Checker, spec: Spec, excluded: frozenset[Cell]) -> Result:
    try:
        if (drawn := checker.draw(spec)) is None:
            return Result("refused", "the search found no case that the device claims", usual=False)
        case = spec.case(drawn, checker.target.seed).without(excluded)
    except nnhal.InvalidModelError as error:
        return Result("skipped", str(error))
    return checker.check(case)
