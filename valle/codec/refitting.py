"""Teaching the embedded codec new voices without changing a code, so that models still fit it.

It has learnt only its corpus's voices, and turns any other into one of them. A ridge regression
fits the decoder's last layer to the new recordings.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F

from valle.audio import mel
from valle.audio.clip import Samples
from valle.codec.embedded import EmbeddedCodec
from valle.codec.network import MELS_PER_FRAME, stacked_frames

_PULL = 100.0  # towards the old layer, in frames


@torch.no_grad()
def refitted(codec: EmbeddedCodec, clips: Iterable[Samples]) -> EmbeddedCodec:
    layer, random = codec.output_layer(), torch.Generator().manual_seed(0)
    old = torch.cat([layer["weight"], layer["bias"][:, None]], 1).T.double()
    gram, cross = _PULL * torch.eye(len(old)).double(), _PULL * old
    for clip in clips:
        spectrum, (codes,) = mel.log_mel(clip), codec.encode([clip])
        spectrum = F.pad(spectrum, (0, 0, 0, -len(spectrum) % MELS_PER_FRAME))
        # Also with half of the upper codes wrong, as a NAR model's are.
        wrong, places = codes.copy(), torch.randperm(len(codes), generator=random).numpy()
        wrong[places[::2], 1:] = codes[places[::-2], 1:]
        for version in (codes, wrong):
            states = F.pad(codec.output_states(version), (0, 1), value=1).double()
            gram += states.T @ states
            cross += states.T @ stacked_frames(spectrum[None])[0].double()
    new = torch.linalg.solve(gram, cross).T.float()
    return codec.with_output_layer({"weight": new[:, :-1], "bias": new[:, -1]})
