"""The tables of lowerings."""

from nnhal import ops
from nnhal.driver import Lowerings

# Each takes `(plan, op, node)`, and adds steps to the plan.
lowers = Lowerings()
# For the operators that `fuse` joins others to. These get a `Fused` for the node.
lowers_fused = Lowerings()

# What `combine` in `prelude.cl` takes.
COMBINATIONS = {
    "replace": 0,
    "add": ops.Add.number,
    "mul": ops.Mul.number,
    "max": ops.Maximum.number,
    "min": ops.Minimum.number,
}
