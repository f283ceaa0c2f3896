"""A small work cell with known poses, so that the monitor is tested apart from the estimator."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial import KDTree

from dspdh_ros import Camera, Cell, Monitor, Pose, Status
from dspdh_ros.geometry import apply, look_at, rigid
from dspdh_ros.robot.mesh import BOX, SHAPES, Mesh
from dspdh_ros.robot.raster import render
from dspdh_ros.simulation.props import Props

CAMERA = Camera(256, 212, 180.0, 180.0, 127.5, 105.5)
FRONT, SIDE = (0.3, -1.7, 0.8), (1.9, 0.1, 0.9)
"""Where cameras stand. The arm reaches along x, and FRONT sees that as to the right."""


@cache
def xarm():
    return xarm_cell().robots[0]


@cache
def xarm_cell(robots=1, cameras=1):
    return Cell(
        {
            "cameras": {f"camera{i}": {"depth_topic": f"/depth{i}"} for i in range(cameras)},
            "robots": {f"xarm{i}": {"model": "xarm7"} for i in range(robots)},
        }
    )


@cache
def _solids():
    return Monitor(xarm_cell())._state.envelopes[0].bodies


def limb(*joints, radius=0.04):
    props = Props()
    props.limb(joints, radius)
    return props


def box(foot, height, half_width, half_depth):
    props = Props()
    props.upright(BOX, foot, height, half_width, half_depth)
    return props


class Rig:
    """xArms that stand on a table before a wall, at `bases`. They swing their first joints while `moving`."""

    def __init__(self, eyes=(FRONT,), bases=((0, 0, 0),), noise=0.002, camera=CAMERA, **settings):
        self.views = [look_at(np.array(eye), np.array([0.25, 0, 0.3])) for eye in eyes]
        self.bases, self.noise, self.camera = [rigid(translation=base) for base in bases], noise, camera
        self.room = [box((0.3, 0, -0.05), 0.05, 1.2, 1.2), box((0, 2.2, -1), 4, 5, 0.1), box((-2, 0, -1), 4, 0.1, 5)]
        self.room.append(box((0, 0, -0.9), 0.1, 5, 5))
        self.mesh, self.rng = Mesh.of([*xarm().surface.pieces(), *SHAPES]), np.random.default_rng(0)
        self.time, self.angle, self.moving, self.tool = 0.0, 0.0, False, Props()
        self.restart(**settings)

    def restart(self, **settings):
        self.monitor = Monitor(xarm_cell(len(self.bases), len(self.views)), **settings)
        for envelope in self.monitor._state.envelopes if "margin" not in settings else ():
            envelope.bodies = _solids()  # building them takes a second

    def links(self):
        """(R, L, 4, 4) in the world."""
        positions = np.array([self.angle, -0.2, 0, 0.9, 0, 1.1, 0])
        return np.array([xarm().kinematics.forward(positions, base) for base in self.bases])

    def shoot(self, *things, dark=(), index=0):
        """The next image of one camera, and the poses in it. `dark` things return no readings."""
        self.time += 1 / 30 / len(self.views)
        self.angle = 0.9 * np.sin(9 * self.time) * self.moving
        links, count = self.links(), len(xarm().kinematics.links)
        parts = [(np.arange(count), poses) for poses in links]
        parts += [(count + self.tool.placed()[0], links[0, -1] @ self.tool.placed()[1])]
        parts += [(count + props.placed()[0], props.placed()[1]) for props in (*self.room, *things, *dark)]
        pieces, places = map(np.concatenate, zip(*parts, strict=True))
        self.clean = render(self.mesh, self.views[index] @ places, self.camera, pieces)
        depth = self.clean.depth + self.rng.normal(0, self.noise, self.clean.depth.shape) * (self.clean.depth > 0)
        depth[self.clean.instance >= len(pieces) - sum(len(props.placed()[0]) for props in dark)] = 0
        return (depth * 1000).round().astype(np.uint16), [self.pose(self.views[index] @ poses) for poses in links]

    def pose(self, links):
        blank = Pose.unknown(xarm(), Status.TRACKING, self.time)
        bounds = np.full(len(blank.names), 0.005)
        return replace(blank, link_poses=links, fitted_poses=links, uncertainty=bounds, residual=0.001)

    def look(self, *things, dark=(), index=0):
        return self.look_at(*self.shoot(*things, dark=dark, index=index), index)

    def look_at(self, depth, poses, index=0):
        camera_from_cell = self.views[index] @ np.linalg.inv(self.views[0])
        return self.monitor.look_at_cell(depth, self.camera, poses, index, camera_from_cell, self.time)

    def learn(self, things=lambda frame: (), frames=20, moving=True):
        self.moving = moving
        for frame in range(frames):
            for index in range(len(self.views)):
                self.monitor.learn(self.look(*things(frame), index=index))
        self.moving = False
        self.monitor.finish_learning()
        return self

    def truth(self, props, robot=0):
        """The distance from a robot and its tool to some props."""
        points, links = xarm().surface.sample(20_000)
        skin = [apply(self.links()[robot, links], points)]
        if robot == 0 and len(self.tool.placed()[0]):
            skin.append(apply(self.links()[0, -1], _surface(self.tool)))
        return KDTree(np.vstack(skin)).query(_surface(props), eps=0.01)[0].min()

    @property
    def flange(self):
        return self.links()[0, -1, :3, 3]


def _surface(props):
    pieces = [(apply(place, SHAPES[shape][0]), SHAPES[shape][1]) for shape, place in zip(*props.placed(), strict=True)]
    return Mesh.of(pieces).sample(3000)[0]
