"""The principal components in which a flow model works."""

import numpy as np
import torch
from torch import Tensor

from valle.codec.base import VectorCodec, dequantise
from valle.data.dataset import Dataset

_MOST_UTTERANCES = 2000


def fit_basis(dataset: Dataset, codec: VectorCodec, components: int) -> dict[str, Tensor]:
    """The buffers of a `Basis`. The components' mean variance is 1, like that of the noise.

    They are those of what the codec's decoder is given, so a direction counts as much as it
    matters there. They are not whitened, for the same reason.
    """
    train, size = dataset.indices("train"), 2 * codec.codebooks.shape[2]
    count, total, products = 0, torch.zeros(size).double(), torch.zeros(size, size).double()
    for index in train[:: int(np.ceil(len(train) / _MOST_UTTERANCES))]:
        vectors = dequantise(torch.as_tensor(dataset.codes(index)), codec.codebooks).double()
        count, total = count + len(vectors), total + vectors.sum(0)
        products.addmm_(vectors.T, vectors)
    centre = total / count
    covariance = products / count - centre.outer(centre)

    projection = codec.projection.double()
    variances, directions = torch.linalg.eigh(projection.T @ covariance @ projection)
    variances, directions = variances.flip(0)[:components], directions.flip(1)[:, :components]
    to_components = projection @ directions / variances.mean().sqrt()
    # The least-squares way back. A tiny corpus leaves some components without any variance.
    own_variances = (variances / variances.mean()).clamp(min=1e-4)
    to_vectors = (covariance @ to_components / own_variances).T
    buffers = {"centre": centre, "to_components": to_components, "to_vectors": to_vectors}
    return {name: buffer.float().contiguous() for name, buffer in buffers.items()}
