"""Features that are attached to points, with where they came from."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..util import storage
from ..util.checks import as_integer, check_choice
from ..util.files import naming

_KIND = storage.Kind("poptimal-features", 1, "FeatureBank")
_SAVED_CHANNELS = 32


@dataclasses.dataclass(eq=False, repr=False)
class FeatureBank:
    """What `lift_features` gives, for N points and F frames.

    Attributes:
        points: [N, 3].
        features: [N, C]; zeros for a point that no frame sees.
        counts: [N]: the frames that contributed.
        confidence: [N].
        in_view: [F, N]: whether a point projects into a frame.
        visible: [F, N]: whether it also passed the gate.
        point_ids: [N].
        frame_ids: [F].
        gate: "observations", "depth", "zbuffer" or "none".
        source: What the feature maps were, in the caller's words.
        compression: "none", or such as "pca:32" or "random:32:seed=0".
        projection: [C_lifted + 1, C], if compressed: the rows of the linear map, then its offset.
    """

    points: Tensor
    features: Tensor
    counts: Tensor
    confidence: Tensor
    in_view: Tensor
    visible: Tensor
    point_ids: Tensor
    frame_ids: Tensor
    gate: str
    source: str
    compression: str = "none"
    projection: Tensor | None = None

    def __repr__(self) -> str:
        how = f"gate {self.gate}, compression {self.compression}"
        return f"FeatureBank({list(self.features.shape)}, {how})"

    def compress(
        self, channels: int = _SAVED_CHANNELS, method: str = "pca", *, seed: int = 0
    ) -> "FeatureBank":
        """By "pca" over the points that were seen, or a "random" projection.

        Each bank's PCA has its own axes. Banks that a model must compare need one seed's "random".
        """
        check_choice("method", method, ["pca", "random"])
        if self.projection is not None:
            raise ValueError(f"the bank is compressed already, by {self.compression}")
        lifted, seen = self.features.shape[1], (self.counts > 0)[:, None]
        channels, values = as_integer("channels", channels, 1, lifted), self.features.float()
        if method == "random":
            basis = torch.randn(
                lifted, channels, generator=torch.Generator().manual_seed(seed), device="cpu"
            )
            basis, mean = basis.to(values) / channels**0.5, values.new_zeros(lifted)
        else:
            mean = values.sum(0) / seen.sum().clamp(min=1)
            centered = (values - mean) * seen
            basis = (
                torch.linalg.eigh((centered.T @ centered).double())[1].flip(1)[:, :channels].float()
            )
            basis = basis * basis.gather(0, basis.abs().argmax(0, keepdim=True)).sign()
        return dataclasses.replace(
            self,
            features=(values - mean) @ basis * seen,
            compression=f"{method}:{channels}" + f":seed={seed}" * (method == "random"),
            projection=torch.cat([basis, -(mean @ basis)[None]]),
        )

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        channels: int | None = _SAVED_CHANNELS,
        dtype: torch.dtype = torch.float16,
    ) -> None:
        """Writes a safetensors file. A wider bank that is not compressed yet is, by PCA."""
        is_wide = (
            channels is not None and self.projection is None and self.features.shape[1] > channels
        )
        bank = self.compress(channels) if is_wide and channels is not None else self
        named = {k: v for k, v in vars(bank).items() if v is not None}
        named["features"] = stored = bank.features.to(dtype)
        if not torch.equal(stored.isfinite(), bank.features.isfinite()):
            raise ValueError(f"the features are too large for {dtype}: give dtype=torch.float32")
        for name in ("in_view", "visible"):  # eight frames to a byte
            bits = named[name].cpu().numpy().T
            named[name] = torch.from_numpy(np.packbits(bits, axis=1, bitorder="little"))
        about = {name: value for name, value in named.items() if isinstance(value, str)}
        storage.write(path, about, {k: v for k, v in named.items() if k not in about}, _KIND)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "FeatureBank":
        """Reads one onto the CPU."""
        with naming(Path(path)):
            about, tensors = storage.read(Path(path), _KIND)
            for name in ("in_view", "visible"):
                frames = len(tensors["frame_ids"])
                bits = np.unpackbits(tensors[name].numpy(), 1, frames, bitorder="little")
                tensors[name] = torch.from_numpy(bits).T.bool()
            return cls(**about, **tensors)  # type: ignore[arg-type]
