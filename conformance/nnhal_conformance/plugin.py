"""The pytest plugin: `pytest --pyargs nnhal_conformance --nnhal-device NAME`.

Every pytest run loads this module, so it imports the suite only when a device is named.
"""

import pytest

from nnhal_conformance.arguments import FLAGS


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("nnhal", "nnhal conformance")
    group.addoption("--nnhal-device", metavar="NAME", help="the device to test")
    for name, options in FLAGS.items():
        group.addoption(f"--nnhal-{name}", **options)


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("nnhal_device"):
        from nnhal_conformance.pytest_run import PytestRun

        config.pluginmanager.register(PytestRun(config))
