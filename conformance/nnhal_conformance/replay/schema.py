"""The lines of `record.jsonl`, versions 1 and 2. `docs/recording.md` describes them."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, JsonValue, NonNegativeInt, PositiveInt

FORMAT, VERSION = "nnhal.recording", 2

Status = Literal[
    "ok",
    "invalid_graph",
    "invalid_argument",
    "unsupported",
    "unavailable",
    "deadline_exceeded",
    "cancelled",
    "unfit",
    "failed",
]
Function = Literal[
    "get_devices",
    "get_traits",
    "get_support",
    "create_context",
    "release_context",
    "prepare",
    "release_partition",
    "execute",
    "export_partition",
    "import_partition",
    "export_tuning",
    "describe_partition",
    "enqueue",
    "copy",
    "release_fence",
    "allocate",
    "import_memory",
    "export_memory",
    "map_memory",
    "unmap_memory",
    "release_memory",
]
# The fields that a call of each function must have.
ARGUMENTS: dict[Function, tuple[str, ...]] = {
    "get_devices": (),
    "get_traits": ("settings",),
    "get_support": ("settings", "graph"),
    "create_context": ("settings",),
    "release_context": ("context",),
    "prepare": ("context", "graph"),
    "release_partition": ("partition",),
    "execute": ("partition",),
    "export_partition": ("partition",),
    "import_partition": ("context", "graph", "data"),
    "export_tuning": ("context",),
    "describe_partition": ("partition",),
    "enqueue": ("partition",),
    "copy": ("inputs", "memories"),
    "release_fence": ("fence",),
    "allocate": ("settings", "size"),
    "import_memory": ("settings", "size", "kind"),
    "export_memory": ("memory", "kind"),
    "map_memory": ("memory",),
    "unmap_memory": ("memory",),
    "release_memory": ("memory",),
}


class _Line(BaseModel):
    """A later nnhal may add fields that a reader can do without, and keep the version."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)


class Span(NamedTuple):
    offset: NonNegativeInt
    size: NonNegativeInt
    checksum: str


class Header(_Line):
    id: str
    size: PositiveInt
    checksum: NonNegativeInt


class Setup(_Line):
    precision: Literal["exact", "relaxed"]
    threads: Annotated[int, Field(ge=1, le=2**16)]
    preference: Literal["latency", "throughput", "low_power"]
    backend: str
    options: dict[str, JsonValue]
    forward: str
    tuning_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    tuning: Span
    target: str | None = None


class Call(_Line):
    """A context, partition, memory or fence goes by the number of the call that made it."""

    entry: Function
    call: PositiveInt
    settings: Setup | None = None
    context: int = 0
    partition: int = 0
    graph: dict[str, Any] = {}
    constants: dict[str, Span] = {}
    data: Span | None = None
    inputs: list[Span] = []
    priority: Literal[-1, 0, 1] = 0
    deadline_ns: Annotated[int, Field(gt=-(2**62), lt=2**62)] | None = None
    timed: bool = False
    memory: int = 0
    fence: int = 0
    size: Annotated[int, Field(ge=0, lt=2**64)] = 0
    kind: Literal["file", "native"] | None = None
    memories: list[NonNegativeInt] = []
    in_place: list[int] = []
    waits: list[PositiveInt] = []

    @property
    def runs(self) -> bool:
        return self.entry in ("execute", "enqueue")


class Return(_Line):
    entry: Literal["result"]
    call: PositiveInt
    status: Status
    message: str = ""
    outputs: list[Span] = []
