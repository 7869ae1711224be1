"""The project of a new driver."""

from nnhal.cli.projects.names import Names, names_for
from nnhal.cli.projects.scaffold import create, headers, render
from nnhal.driver.abi import ABI_VERSION
from nnhal.driver.registry import driver_names
from nnhal.errors import InvalidArgumentError

# What each language's README says of its sources.
LANGUAGES = {
    "c": (
        "The operators are in `native/operators.c`, and the driver's table is in "
        "`native/driver.c`.\n`third_party/nnhal` is a copy of nnhal's headers, "
        "so the library also builds with no Python:\n\n"
        "```sh\ncmake -B build && cmake --build build\nNNHAL_DRIVER_PATH=build nnhal devices\n```"
    ),
    "python": "Under `src`, `operators.py` has the operators, and `driver.py` the driver's class.",
}


def new_driver(given: str, language: str) -> Names:
    """Writes it in the folder `given`, whose last part is the driver's name."""
    names = names_for(given, "nnhal_driver_")
    if names.name.lower() in (name.lower() for name in driver_names()):
        raise InvalidArgumentError(
            f"there is a driver called '{names.name}' already. Choose another name."
        )
    values = {
        "NAME": names.name,
        "MODULE": names.module,
        "DISTRIBUTION": names.distribution,
        "ABI_VERSION": str(ABI_VERSION),
        "SOURCES": LANGUAGES[language],
    }
    files = render("driver", values) | render(f"driver-{language}", values)
    create(names.folder, files | headers() if language == "c" else files)
    return names
