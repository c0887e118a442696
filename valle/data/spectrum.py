"""Speech to translate, as log-mel frames."""

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray

from valle.audio import mel
from valle.audio.clip import Audio
from valle.codec.embedded import MELS_PER_FRAME, stacked_frames


def spectrum_of(audio: Audio) -> NDArray[np.float16]:
    """(frames, features), as precise as the augment stage stores them."""
    spectrum = mel.of(audio)
    whole = F.pad(spectrum, (0, 0, 0, -len(spectrum) % MELS_PER_FRAME))
    return stacked_frames(whole[None])[0].half().numpy()
