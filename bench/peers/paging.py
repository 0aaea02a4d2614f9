"""Block tables for the peers that have a paged cache."""

import numpy as np
from problem import Problem, UnsupportedError


class Paging:
    """The shared prefix fills the first blocks, and each sequence's own keys start a new one."""

    def __init__(self, problem: Problem, block_size: int) -> None:
        if problem.sparse:
            raise UnsupportedError("no selected keys")
        if problem.prefix % block_size:
            raise UnsupportedError("the shared prefix ends inside a block")
        shared, own = problem.prefix // block_size, -(-problem.own_keys // block_size)
        self.blocks = shared + own * problem.sequences
        own_blocks = np.arange(shared, self.blocks).reshape(problem.sequences, own)
        table = np.hstack([np.tile(np.arange(shared), (problem.sequences, 1)), own_blocks])

        # For each key of the problem: its block times the block size, plus its place in the block.
        own_slots = own_blocks[:, :1] * block_size + np.arange(problem.own_keys)
        self.slots = np.concatenate([np.arange(problem.prefix), own_slots.ravel()])

        # Blocks that have left the window are taken out, since some peers would read them.
        gone = max(0, problem.past + 1 - problem.window) // block_size if problem.window else 0
        self.table = np.ascontiguousarray(table[:, gone:], np.int32)  # [sequences, blocks]
        self.past = problem.past - gone * block_size
