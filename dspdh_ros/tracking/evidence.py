"""The log-odds of a mode: what the image scores, less what the mode needs in order to score it.

Something that merely looks like a robot scores a little too, because the fit bends to it. So each coordinate that the
image had to fix has a cost. Where the score does not pay for that, the robot, or that part of it, is likelier to be
somewhere else and unseen.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.bounds import NEGLIGIBLE
from dspdh_ros.estimation.depth_term import HIDDEN, MATCHED, SCORE
from dspdh_ros.estimation.faults import MILD
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.posterior import FIXED, Mode, Posterior
from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import Kinematics

SURE = float(np.log(1 / NEGLIGIBLE - 1))
"""The log-odds from which the alternative is negligible."""
PRIOR = SURE + 1.0
"""The log-odds of what needed no fit, and of which the image says nothing: encoders and a camera pose are believed."""
CERTAIN = 12.0
"""The most log-odds that are kept. Beyond them a twin or a fault of the model is likelier than chance."""
CONTRADICTED = -2.0
"""The score below which a body is in doubt: the camera sees through it, or the network has its keypoint elsewhere."""
_CLUTTER_COST, _OTHER_MOVER_COST, JOINT_COST = 16.0, 8.0, 1.2
"""What fits to other things score: the first two with a free base, and the last for each free joint."""
_NOISE_COST = 8.0
"""The least, for each factor of e by which the readings lie further from the robot than the camera's noise explains."""
_HIDDEN_COST = 8.0
"""For all of a robot being hidden when it is found. Robots seldom are, but a wrong fit hides what does not match."""
_POOR_EXCUSE = 2.0
"""Faults cost this many times more if the fit is poor even with them."""
_FACING = 0.15
"""The share of its surface area that a link in plain view covers in the image. Its ends lie inside its neighbours."""
LOOK = 0.25
"""Seconds of images that count as one independent look."""
SCANNED = 2 * FIXED
"""A joint's standard deviation below which its other positions are tried. Beyond it, its bounds are wide anyway."""
_LIMIT_SPREAD, _WRONG_LIMIT = 0.05, 6.0
"""Radians by which a joint may well pass its limit, and the log-odds against the limit being wrong altogether."""


def joint_costs(posterior: Posterior) -> Array:
    """For each joint, the log-odds against it for being fixed by the image alone."""
    return JOINT_COST * posterior.fixed_by_image


def limit_costs(posterior: Posterior) -> Array:
    """For each joint, the log-odds against it for lying beyond a limit. A description's limits may be wrong."""
    at = posterior.belief.variables
    excess = at.space.beyond_limits(posterior.best[0][at.positions]) / (_LIMIT_SPREAD * at.space.units)
    return np.asarray(np.minimum(excess**2 / 2, _WRONG_LIMIT) * posterior.fixed_by_image)


def base_cost(posterior: Posterior, camera: int, has_moved: bool, was_followed: bool = False) -> float:
    """The same for the base. Clutter stands still, so what `has_moved` can only be mistaken for a person or another
    robot, and not even for those if it `was_followed` through a motion that the encoders foretold. There is
    also little clutter to choose from where a camera pose is only mildly wrong."""
    if posterior.trusts_pose(camera) or (was_followed and not posterior.fixed_by_image.any()):
        return 0.0
    return _OTHER_MOVER_COST if has_moved or posterior.pose_level(camera) == MILD else _CLUTTER_COST


def noise_cost(fit: Fit) -> float:
    """The log-odds against the noise that a fit needs. The more it has scored by that noise, the more it pays."""
    return max(_NOISE_COST, min(float(fit.total[SCORE]), 3 * _NOISE_COST)) * max(
        math.log(fit.noise.patch / fit.expected_noise), 0.0
    )


def look_alike_cost(fit: Fit, posterior: Posterior, camera: int) -> float:
    """The log-odds against a fit for what a look-alike would need: noise, cover, and faults that leave it poor."""
    hidden = 0.0 if posterior.trusts_pose(camera) else fit.total[HIDDEN] / (fit.total[HIDDEN] + fit.total[MATCHED] + 1)
    return float(noise_cost(fit) + _HIDDEN_COST * hidden + _POOR_EXCUSE * posterior.cost * fit.is_poor)


def presence(mode: Mode, camera: int) -> float:
    """The log-odds, from one image, that a mode is the robot."""
    fit, posterior = mode
    costs = joint_costs(posterior).sum() + base_cost(posterior, camera, fit.has_moved) + posterior.cost
    return float(PRIOR + fit.scores.sum() - costs - look_alike_cost(fit, posterior, camera))


class Sides(NamedTuple):
    """Each joint cuts the robot in two. Either side may be where the fit has it, or lost.

    The first J rows are the sides that the joints carry, and the others those that hold the base.
    """

    links: Array
    """(2J, L)"""
    joints: Array
    """(2J, J): those that place the side relative to the other."""


@lru_cache(maxsize=32)
def sides_of(kinematics: Kinematics) -> Sides:
    below = kinematics.moves.T
    joints = below[:, kinematics.variable_link]
    return Sides(np.vstack([below, ~below]), np.vstack([joints, ~joints | np.eye(len(joints), dtype=bool)]))


def side_priors(mode: Mode) -> Array:
    """The log-odds of each side before its score counts, in a robot that has just been found.

    In plain view, nearly all its other places would have been seen to be empty. The less of it shows, the more cover
    there is in which it could be instead.
    """
    fit, posterior = mode
    sides = sides_of(fit.fitter.robot.kinematics)
    matched, whole = sides.links @ fit.tally[:, MATCHED] * fit.depth.patch**2, sides.links @ fit.fitter.sampler.areas
    shown, fixed = matched / (_FACING * whole + 1e-9), sides.joints @ posterior.fixed_by_image
    return np.asarray(PRIOR - SURE * (1 - shown).clip(0) * fixed.clip(max=1))
