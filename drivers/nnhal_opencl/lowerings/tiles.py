"""The shapes in which `product.cl` can be built."""

from dataclasses import asdict, dataclass

from nnhal_opencl.capabilities import Capabilities


@dataclass(frozen=True)
class Tile:
    """A work-group of `down` x `across` items, each with `height` x `width` sums."""

    down: int
    across: int
    height: int
    width: int
    depth: int

    @property
    def items(self) -> int:
        return self.down * self.across

    @property
    def rows(self) -> int:
        return self.down * self.height

    @property
    def columns(self) -> int:
        return self.across * self.width

    @property
    def macros(self) -> tuple[str, ...]:
        return tuple(f"{name.upper()}={size}" for name, size in asdict(self).items())

    def local_bytes(self, element_bytes: int) -> int:
        elements = self.rows * (self.depth + 1) + self.depth * self.columns
        return elements * element_bytes + 16 * self.rows

    def __str__(self) -> str:
        return "x".join(map(str, asdict(self).values()))


# A GPU wants many work-items with a few sums each; a CPU few, with whole vector registers.
_GPU = (Tile(16, 16, 4, 4, 16), Tile(16, 16, 8, 4, 16), Tile(8, 8, 8, 8, 8), Tile(8, 8, 4, 4, 16))
_CPU = (Tile(8, 4, 8, 16, 32), Tile(4, 8, 8, 16, 32), Tile(16, 4, 4, 8, 32))
_GPU_THIN, _CPU_THIN = Tile(2, 32, 2, 2, 32), Tile(1, 4, 4, 16, 32)
# Fits any device.
_SMALLEST = Tile(1, 1, 4, 4, 8)


def tiles(device: Capabilities, rows: int, element_bytes: int) -> list[Tile]:
    """Those that fit the device, the likeliest first."""
    square, thin = (_CPU, _CPU_THIN) if device.is_cpu else (_GPU, _GPU_THIN)
    ranked = [thin, *square] if rows <= 2 * thin.rows else [*square, thin]
    fitting = [
        tile
        for tile in ranked
        if tile.items <= device.work_group_size
        and tile.local_bytes(element_bytes) <= device.local_bytes
    ]
    return fitting or [_SMALLEST]
