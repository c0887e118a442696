"""The weights of judges that their authors publish only inside a Python package.

Those packages need libraries that valle avoids, such as torchaudio. So pip downloads the wheel and
installs nothing, and valle reads one file of it. None of the wheel's code runs.
"""

import io
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from valle.pretrained import UnavailableModelError
from valle.storage.hashing import hash_file
from valle.storage.tensors import read_tensors, write_tensors


@dataclass(frozen=True)
class PackagedWeights:
    requirement: str
    sha256: str  # of the wheel
    member: str  # the checkpoint within it
    key: str  # the weights within that

    def load(self) -> dict[str, Tensor]:
        cached = Path(torch.hub.get_dir(), "valle", f"{self.sha256}.safetensors")
        if not cached.is_file():
            write_tensors(cached, self._download())
        return read_tensors("judge", cached)

    def _download(self) -> dict[str, Tensor]:
        with tempfile.TemporaryDirectory() as folder:
            options = ["--no-deps", "--only-binary=:all:", "--no-input", "--retries=1"]
            command = [sys.executable, "-m", "pip", "download", *options, "--dest", folder]
            subprocess.run([*command, self.requirement], capture_output=True, check=False)
            wheel = next(Path(folder).glob("*.whl"), None)
            if wheel is None or hash_file(wheel) != self.sha256:
                cause = "pip cannot download it" if wheel is None else "its checksum differs"
                raise UnavailableModelError(
                    f"{self.requirement} cannot be loaded ({cause}). Check pip's index, or put "
                    "the published wheel in a folder and name that in PIP_FIND_LINKS."
                )
            with zipfile.ZipFile(wheel) as archive:
                checkpoint = io.BytesIO(archive.read(self.member))
        weights = torch.load(checkpoint, "cpu", weights_only=True)[self.key]
        return {name: tensor.clone() for name, tensor in weights.items()}  # some share memory
