"""The one list of reasons why a result is missing."""

from dspdh_ros.text_enum import TextEnum


class Reason(TextEnum):
    """Compares equal to its code. `advice` says what it means and what to do about it."""

    advice: str

    def __new__(cls, code: str, advice: str = "") -> "Reason":
        reason = str.__new__(cls, code)
        reason._value_, reason.advice = code, advice
        return reason

    def about(self, model: str) -> str:
        """The code and the advice, for the robot of that name."""
        return f"{self.value}: {self.advice.replace('the robot', model, 1)}"

    # No pose.
    NO_IMAGES = "no_images", "no image of the robot has arrived lately; check the camera's driver and the topic"
    BAD_FRAME = "bad_frame", "the image could not be searched for the robot; the log names its fault"
    FROZEN = "frozen", "the driver repeats one image, so the robot may have moved since; restart the driver"
    NO_READINGS = "no_readings", "the image has almost no readings in which to find the robot; uncover the lens"
    OUT_OF_RANGE = (
        "out_of_range",
        "the robot is looked for from 0.6 to 4.5 m, and almost no reading lies there; check --depth-unit and the "
        "camera's distance",
    )
    NOT_FOUND = "not_found", "nothing in the image looks like the robot; check --model, and that the arm is in view"
    REFUSED = (
        "refused",
        "something looks like the robot, but its shape does not match the depth; check --model, the intrinsics and "
        "--depth-unit, or give --encoders",
    )
    MIRRORED = (
        "mirrored",
        "the image is mirrored, since the robot fits it only when left and right are swapped; turn the driver's "
        "mirroring off",
    )
    OUTSIDE_WORKSPACE = "outside_workspace", "the robot was found only outside the box of --workspace; check the box"
    CONFIRMING = "confirming", "the robot was found on weak evidence, which the next frames must confirm"
    LOST = "lost", "the robot is hidden or has left its place; clear the view, add a camera, or give --encoders"
    UNIDENTIFIED = (
        "unidentified",
        "the robot cannot be told from those like it yet; bring all of them into view, move one if they stand alike, "
        "or give each a workspace",
    )
    CAMERA_NOT_PLACED = (
        "camera_not_placed",
        "the robot cannot be given in the first camera's frame until the cameras' poses are known; let them see one "
        "robot together, or give their poses by TF or a calibration file",
    )

    # A keypoint or a joint that is not known.
    OUT_OF_VIEW = "out_of_view", "this part of the robot is outside the image; aim the camera, or give --encoders"
    HIDDEN = "hidden", "this part of the robot is behind something; add a camera, or give --encoders"
    CONTRADICTED = (
        "contradicted",
        "the camera sees through the place where this part of the robot was fitted; check that --model matches it",
    )
    AMBIGUOUS = "ambiguous", "two poses of the robot explain the image equally well; motion or another view settles it"
    IMPRECISE = "imprecise", "the image fixes this part of the robot too loosely; move the camera nearer"
    NOT_OBSERVABLE = (
        "not_observable",
        "this joint hardly changes how the robot looks; give --encoders or, for the first joint, the camera's pose",
    )
    FAINT_PEAK = "faint_peak", "the network is unsure of this keypoint of the robot; see --min-confidence"

    # No clearance.
    NO_SCENE = "no_scene", "no fixed scene has been learnt round the robot; learn one, or give --scene"
    LEARNING = "learning", "the fixed scene round the robot is still being learnt"
    SCENE_OF_OTHER_CAMERA = (
        "scene_of_other_camera",
        "the scene round the robot was learnt with other intrinsics or another image size; learn it again",
    )
    SCENE_MOVED = "scene_moved", "the camera or the robot has moved since the scene was learnt; learn it again"
    ROBOT_NOT_WHOLE = "robot_not_whole", "a part of the robot is lost or hidden; add a camera, or give --encoders"

    # A frame that a calibration leaves out.
    FRAMES_DISAGREE = (
        "frames_disagree",
        "the robot is not where the other frames and the joint states put it; keep the camera and the base still, and "
        "check the joint states' stamps",
    )
    NO_JOINT_STATES = (
        "no_joint_states",
        "the robot has no joint states at this image's stamp; check for gaps, and --time-offset",
    )
