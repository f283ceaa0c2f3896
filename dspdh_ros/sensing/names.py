"""Recognising a robot's links and joints among the names on TF and in joint states, which may carry a prefix."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

Key = TypeVar("Key")
MODEL = "model/"
"""What the frames of the drawn robot have between the node's prefix and the link's name."""


def prefixes(names: Iterable[str], wanted: Sequence[str]) -> Counter[str]:
    """Every prefix under which wanted names occur among `names`, with the number that do."""
    return Counter(name.removesuffix(end) for name in names for end in wanted if name.endswith(end))


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


def called(labels: Mapping[Key, str], name: str) -> list[Key]:
    """The keys whose labels are a name or, failing that, contain it as whole words. Case and punctuation are ignored.

    So `left` picks `left/`, `Left_` and `/cell/left_arm/joint_states`, but not `leftover/`.
    """
    words = _words(name)
    equal = [key for key, label in labels.items() if _words(label) == words]
    return (equal or [key for key, label in labels.items() if f" {words} " in f" {_words(label)} "]) if words else []


def most(keys: Collection[Key], counts: Mapping[Key, int]) -> list[Key]:
    """Those of the keys that have the highest count."""
    highest = max((counts[key] for key in keys), default=0)
    return [key for key in keys if counts[key] == highest]


def shared_prefix(names: Sequence[str]) -> str:
    """The first word that all the names begin with, such as `panda_`. It is empty if there is none."""
    word = re.match(r"[^\W_]+_", names[0])
    return word[0] if word and all(name.startswith(word[0]) for name in names) else ""


def is_own_output(name: str, others: Collection[str] = ()) -> bool:
    """Whether a topic or a frame is this package's estimate, which must never be taken for the robot's own report.

    Under another node name or `tf_prefix`, it is known by the `others` that are published beside it. A
    joint_state_publisher in the namespace `seen` is the usual way to fill in the estimate's missing joints.
    """
    beside = f"{name.rpartition('/')[0]}/keypoints", f"{''.join(name.rsplit(MODEL, 1))}/origin"
    return "/dspdh/" in f"/{name}" or "/seen/" in f"/{name}" or any(other in others for other in beside)


def listed(names: Iterable[str], limit: int = 40) -> str:
    """Names for a message, sorted and cut to a readable number. This package's own outputs are left out."""
    ordered = sorted(name for name in names if not is_own_output(name))
    return ", ".join(ordered[:limit]) + (f" and {len(ordered) - limit} more" if len(ordered) > limit else "") or "none"
