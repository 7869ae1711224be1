"""The flag `--remote`, by which a command uses a driver on another machine."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nnhal.compiler.options import Isolation, Options, TuningMode
from nnhal.driver.registry import register, unregister
from nnhal.driver.remote.proxy import RemoteDriver
from nnhal.errors import InvalidArgumentError


def add_remote(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a device on another machine").add_argument
    add("--remote", metavar="COMMAND", help="starts nnhal-agent there: 'ssh board nnhal-agent'")
    about = "for an answer of that device (default: 600)"
    add("--timeout", type=float, default=600.0, metavar="SECONDS", help=about)


@dataclass
class Subject:
    """The devices that a command is about. `options` name the remote one, if there is one."""

    options: Options
    remote: RemoteDriver | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Meanwhile, the remote driver hides a local one of its name."""
        if self.remote:
            register(self.remote)
        try:
            yield
        finally:
            if self.remote:
                unregister(self.remote.name)

    def is_remote(self, device: str) -> bool:
        return self.remote is not None and device.partition(":")[0] == self.remote.name


@contextmanager
def subject_of(args: argparse.Namespace, options: Options) -> Iterator[Subject]:
    if args.remote is None:
        yield Subject(options)
        return
    if options.isolation is Isolation.PROCESS or options.tuning_mode is TuningMode.HETEROGENEOUS:
        raise InvalidArgumentError("--remote goes with neither isolation nor heterogeneous tuning")
    if not args.timeout > 0:
        raise InvalidArgumentError("--timeout must be positive")
    with RemoteDriver(args.remote, args.timeout) as driver:
        first, *others = options.devices or [driver.name]
        devices = [driver.device_named(first), *others]
        yield Subject(options.model_copy(update={"devices": devices}), driver)
