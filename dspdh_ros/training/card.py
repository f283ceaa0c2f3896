"""The README of a model folder."""

from dspdh_ros.inference.folder import GENERAL, ModelFolder
from dspdh_ros.robot.arm import ARM_POINTS, STANDARD_DISTANCES, STANDARD_LENGTH
from dspdh_ros.robot.description import Robot
from dspdh_ros.simulation.scene import ELEVATIONS
from dspdh_ros.training import arms, feed

_ERROR_MODEL = (
    "`error_model.json` says how far the keypoints are off at each height of their peaks, and what measured that.\n"
    "Without that file, those of a shipped model are used."
)


def model_card(model: ModelFolder, verdict: str) -> str:
    """The model's README. `verdict` is the sentence that says how closely its ONNX graphs agree with torch."""
    history = "\n".join(f"{number}. {step}" for number, step in enumerate(model.history, 1))
    training = f"## How the weights were trained\n\n{history}\n\n{verdict}\n\n{_ERROR_MODEL}"
    preset = "" if model.architecture == "compact" else f" --preset {model.architecture}"
    if model.robot:
        return _robot_card(model.robot, model.architecture, training, preset)
    return _general_card(model.architecture, training, preset)


def _robot_card(robot: Robot, architecture: str, training: str, preset: str) -> str:
    helpers = [keypoint.name for keypoint in robot.keypoints if keypoint.helper]
    return f"""# The `{robot.name}` model

| | |
|---|---|
| Network | `{architecture}` |
| Keypoints | {", ".join(f"`{name}`" for name in robot.names)} |
| Helpers, for the fit alone | {", ".join(f"`{name}`" for name in helpers) or "none"} |
| Intended range | {robot.camera_distance[0]} to {robot.camera_distance[1]} m from the robot's middle, all round, \
from {-ELEVATIONS[0]:.0f}° below to {ELEVATIONS[1]:.0f}° above |

{training}

This command trains a model of the same kind on this package's simulator, given the robot's name, URDF or robot file.
It does not reproduce the steps above: without `--init none` it starts from shipped weights.

```
dspdh train {robot.name}{preset} --out FOLDER
```

`kinematics.json` and `surface.safetensors` are derived from the robot's description, and stay under its
licence{", which is in `ROBOT_LICENSE`" if robot.licence else ""}.
"""


def _general_card(architecture: str, training: str, preset: str) -> str:
    return f"""# The `{GENERAL}` network

It finds any serial arm of five to seven axes. It has no robot of its own, and is used when `--model` names a
URDF, a xacro or a robot file.

| | |
|---|---|
| Network | `{architecture}` |
| Channels | {", ".join(ARM_POINTS)} |
| Input | A point cloud scaled so that the four bones between those points add up to {STANDARD_LENGTH} m |
| Trained range | {STANDARD_DISTANCES[0]} to {STANDARD_DISTANCES[1]} m from the arm's middle after scaling, \
all round, from {-arms.ELEVATIONS[0]:.0f}° below to overhead, and within {arms.ROLL:.0f}° of upright. \
Close views of the outer arm from {arms.NEAREST} m |
| Trained on | {", ".join(arms.REAL_ARMS)} in {arms.REAL_SHARE:.0%} of the frames; invented arms in the rest, \
{arms.DESK_SHARE:.0%} of them small desk arms |
| Frames | {feed.MATCHED_SHARE:.0%} from a stereo matcher, {feed.HOSE_SHARE:.0%} with a hose, and {feed.CUT_SHARE:.0%} \
cut by the image's border |
| Kept out | Every KUKA, the SO-100 and SO-101, the UR5e, the Franka FR3, the Kinova Gen3, and all real depth |

The rows on training describe the release that wrote this card. Earlier steps below may have had another mix of frames.

{training}

This command trains a network of the same kind. Without `--init none` it starts from shipped weights.

```
dspdh train {GENERAL}{preset} --out FOLDER
```
"""
