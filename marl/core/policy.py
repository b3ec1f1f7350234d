"""The affine policy that agents apply."""

from marl.core.kernel import kernel
from marl.core.team import Block
from plant_adapters.interface import Floats


@kernel
def limited(block: Block, a: int, i: int, value: float) -> float:
    """`value` held within the limits of agent a's input i. NaN stays NaN."""
    if value < block.low[a, i]:
        return float(block.low[a, i])
    if value > block.high[a, i]:
        return float(block.high[a, i])
    return value


@kernel
def apply_policy(
    block: Block, gain: Floats, bias: Floats, observation: Floats, inputs: Floats
) -> None:
    """Fill `inputs` (n, m) with gain · observation + bias, within the limits."""
    for a in range(inputs.shape[0]):
        # Loops over the padded shape, which the compiler knows, run on several agents at once.
        for i in range(inputs.shape[1]):
            if i < block.n_inputs[a]:
                value = bias[a, i]
                for k in range(observation.shape[1]):
                    if k < block.n_observations[a]:
                        value += gain[a, i, k] * observation[a, k]
                inputs[a, i] = limited(block, a, i, value)
