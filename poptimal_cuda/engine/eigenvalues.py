"""The eigenvalues of very many small matrices, within what cuSOLVER does well."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

_BATCH = 16_384  # cuSOLVER's batched solver is reported to refuse more than about 31,000
# Up to 2.11, torch calls cuSOLVER once for each larger matrix, at over a millisecond each (PyTorch
# issue 175585). One CPU thread takes a tenth of that.
LARGEST_BATCHED_SIDE = 32 if torch.__version__ < "2.12" else 1 << 30


def symmetric_eigenvalues(matrices: Tensor) -> Tensor:
    """From [n, k, k] to [n, k], ascending."""
    solve = torch.linalg.eigvalsh
    if matrices.is_cpu:
        spectrum: Tensor = solve(matrices)
        return spectrum
    if matrices.shape[-1] <= LARGEST_BATCHED_SIDE:
        return torch.cat([solve(batch) for batch in matrices.split(_BATCH)])
    with ThreadPoolExecutor(threads := torch.get_num_threads()) as pool:  # torch's loop is serial
        return torch.cat(list(pool.map(solve, matrices.cpu().chunk(threads)))).to(matrices.device)
