"""`torch.sinter.capture`: runs a step's Python until two runs record the same work, and then replays that work."""

from torch_sinter._capture.step import capture

__all__ = ["capture"]
