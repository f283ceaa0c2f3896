"""Checkpoints: the state of a training run in one safetensors file, which is replaced atomically."""

import json
import os
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dspdh_ros.atomic import atomic_path
from dspdh_ros.errors import ModelError
from dspdh_ros.networks.blocks import Network
from dspdh_ros.networks.catalogue import read_weights
from dspdh_ros.training.optimiser import Optimiser

FORMAT = 1
STARTING_HISTORY = "starting model"
"""The key of an identity that holds the starting model's history. It is not compared: a checkpoint has all the weights,
and the same command may start from another shipped model in a later release."""
_NETWORK = "network/"


@dataclass
class Progress:
    """How far a run has come."""

    identity: dict[str, Any]
    """The options that must be unchanged for a run to resume from this checkpoint."""
    steps: int = 0
    frames: int = 0
    seconds: float = 0.0
    curve: list[dict[str, float]] = field(default_factory=list)

    def history(self, name: str, circumstances: str) -> list[str]:
        """The starting model's history, plus a sentence about this run that ends with the text `circumstances`."""
        earlier = self.identity[STARTING_HISTORY]
        step = (
            f"Trained for {name} from {'scratch' if earlier is None else 'the weights above'} on {self.frames:,} "
            f"{self.identity['kind of data']} frames, in {self.seconds / 60:.1f} minutes{circumstances}."
        )
        return [*(earlier or []), step]


def write(path: Path, network: Network, optimiser: Optimiser, progress: Progress) -> None:
    """Store everything that `resume` needs."""
    tensors = {_NETWORK + name: tensor for name, tensor in network.state_dict().items()}
    for number, part in enumerate(optimiser.parts):
        for index, state in part.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{name}": tensor for name, tensor in state.items()}
    header = {"format": str(FORMAT), "progress": json.dumps(asdict(progress))}
    with atomic_path(path) as draft, draft.open("wb") as file:
        file.write(save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, header))
        file.flush()
        os.fsync(file.fileno())


def read_progress(path: Path) -> Progress:
    """Read how far the run in a checkpoint has come."""
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata()
        if int(header["format"]) > FORMAT:
            raise ModelError(f"the checkpoint {path} is from a newer release: upgrade dspdh_ros")
        return Progress(**json.loads(header["progress"]))
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"the checkpoint {path} is damaged ({error}): remove it to start again") from error


def read_network(path: Path) -> dict[str, Tensor]:
    """Read the network's weights from a checkpoint. The result is empty for a plain file of weights."""
    tensors = read_weights(path).items()
    return {key.removeprefix(_NETWORK): tensor for key, tensor in tensors if key.startswith(_NETWORK)}


def resume(path: Path, network: Network, optimiser: Optimiser, identity: dict[str, Any]) -> Progress:
    """Restore the network and the optimiser from a checkpoint, and return the run's progress."""
    progress = read_progress(path)
    stored = progress.identity
    if changed := [key for key in stored if key != STARTING_HISTORY and identity.get(key) != stored[key]]:
        raise ModelError(
            f"{path} belongs to a run that differs in its {' and '.join(changed)}: repeat that run's command, "
            "or choose another --out"
        )
    states: list[dict[int, dict[str, Tensor]]] = [defaultdict(dict) for _ in optimiser.parts]
    for key, tensor in read_weights(path).items():
        if not key.startswith(_NETWORK):
            number, index, name = key.split("/")
            states[int(number)][int(index)][name] = tensor
    network.load_state_dict(read_network(path))
    for part, state in zip(optimiser.parts, states, strict=True):
        part.load_state_dict({**part.state_dict(), "state": dict(state)})
    return progress
