from dataclasses import replace

import numpy as np
import pytest
from rig import Rig, box, limb

from dspdh_ros import DspdhError
from dspdh_ros.geometry import apply, rotation_between
from dspdh_ros.simulation.props import Props

PART = box((0.55, -0.1, 0), 0.18, 0.05, 0.04)
LOAD = {"link": "link7", "box": np.array([0.1, 0.08, 0.16]), "xyz": (0, 0, 0.08)}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    path = tmp_path_factory.mktemp("scene") / "scene"
    Rig().learn().monitor.scene.save(path)
    return path


def written(folder, text):
    (folder / "file.yaml").write_text(text)
    return folder / "file.yaml"


def test_a_load_is_the_robot_only_while_it_is_attached(scene):
    rig = Rig(scene=scene)
    rig.tool = box((0, 0, 0), 0.16, 0.05, 0.04)
    assert rig.look().clearance.distance == 0
    rig.monitor.attach("part", LOAD)
    look = rig.look()
    assert look.clearance.distance > 0.3 and (look.mask[rig.clean.instance == 9] > 0).all()
    ((kind, lines),) = look.outlines()
    assert (kind, lines.shape, rig.monitor.attached()) == ("attachment", (12, 2, 3), ["part"])
    rig.monitor.detach("part")
    assert rig.look().clearance.distance == 0 and not rig.monitor.attached()
    with pytest.raises(DspdhError, match=r"no load is named 'prat'; .* part"):
        rig.monitor.attach("prat")


def test_a_load_that_the_file_names_is_attached_by_its_name(scene, tmp_path):
    text = "attachments: [{name: 007, attached: no, link: link7, sphere: 0.1, xyz: 0 0 0.1}]"
    rig, hand = Rig(scene=scene, attachments=written(tmp_path, text)), limb((1.2, 0, 0.2), (0.65, 0, 0.2))
    bare = rig.look(hand).clearance.seen
    rig.monitor.attach("007")
    rig.tool = Props()
    rig.tool.ball((0, 0, 0.1), 0.1)
    assert rig.look(hand).clearance.seen == pytest.approx(rig.truth(hand), abs=0.015) and rig.truth(hand) < bare - 0.05


@pytest.mark.parametrize("frame", ["base", "camera"])
def test_a_part_in_a_zone_is_ignored_but_not_a_hand_that_reaches_into_it(scene, tmp_path, frame):
    rig, place = Rig(scene=scene), "link: link_base, xyz: [0.6, -0.1, 0.1]"
    assert rig.look(PART).clearance.distance < 0.3
    if frame == "camera":
        turn = rotation_between(np.eye(4), rig.views[0])
        place = f"xyz: {apply(rig.views[0], np.array([0.6, -0.1, 0.1])).tolist()}, rpy: [{turn[0]}, 0, 0]"
    rig.restart(scene=scene, ignore_zones=written(tmp_path, f"zones: [{{box: [0.4, 0.3, 0.25], {place}}}]"))
    for look in (rig.look(PART), rig.look(dark=[PART])):
        assert look.clearance.distance > 0.3 and look.clearance.seen == np.inf and not look.warnings
    assert [kind for kind, _ in look.outlines()] == ["zone"]
    hand = limb((1.3, -0.1, 0.15), (0.52, -0.1, 0.15))
    assert rig.look(hand).clearance.distance < rig.truth(hand)


def test_a_zone_on_a_base_of_unknown_heading_is_not_ignored_and_says_so(scene, tmp_path):
    zones = written(tmp_path, "zones: [{link: link_base, box: [0.4, 0.3, 0.25], xyz: [0.6, -0.1, 0.1]}]")
    rig = Rig(scene=scene, ignore_zones=zones)
    depth, (pose,) = rig.shoot(PART)
    links = pose.link_poses.copy()
    links[0, :3, :3] = np.nan
    look = rig.look_at(depth, [replace(pose, link_poses=links)])
    assert look.clearance.distance < 0.3 and "zone 1 is not ignored" in look.warnings["ignore_zones"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("attachments: [{link: claw, sphere: 0.1}]", "attachment 1: unknown link 'claw'"),
        ("attachments: [{link: link7, box: [300, 20, 20]}]", "in metres"),
        ("attachments: [{link: link7, box: [0,1, 0,2, 0,3]}]", "with a point"),
        ("attachments: [{link: link7, sphere: 0.1, rpy: [0, 0, 90]}]", "in radians"),
        ("attachments: [{link: link7, sphere: 0.1, box: [1, 1, 1]}]", "needs one shape"),
        ("attachments: [{sphere: 0.1}]", "needs the link"),
        ("attachments: [{link: link7, sphere: 0.1, attached: false}]", "needs a name"),
        ("attachments: [{link: , sphere: 0.1}]", "needs the link that it is on: link_base"),
        ("attachments: [{link: [link6, link7], sphere: 0.1}]", "link must be one name"),
        ("attachments: [{link: link7, cylinder: {radius: 0.1, length: 0.2}}]", r"as in `cylinder: \[radius, length\]`"),
        (
            "attachments: [{link: link7, sphere: 0.1, xyz: {x: 0, y: 0, z: 1}}]",
            "3 numbers without keys, but has the keys x",
        ),
        ("attachments: [{link: link7, sphere: 0.1, name: , attached: false}]", "needs a name"),
        ("attachments: [{link: link7, sphere: 0.1, attached: }]", "true or false, but is empty"),
        ("attachments:\n  -", "attachment 1 must hold .* but is empty"),
        ("zones: [{link: , box: [1, 1, 1]}]", "zone 1: link is empty"),
        ("", "is empty$"),
        ("# attachments:", "is empty, apart from comments"),
        ("attachments: [gripper]", "key: value"),
        ("zones: [{box: [8, 6, 5]}]", "could hide a whole person"),
        ("- {link: link7, sphere: 0.1}", "bare list"),
        ("zones: [{sphere: 0.1}]", "unknown key 'sphere'"),
        ("zones: [{link: link3, box: [1, 1, 1]}]", "which moves"),
        ("zones: [{robot: left, link: link_base, box: [1, 1, 1]}]", "must name the robot"),
        (f"zones: [{'{box: [1, 1, 1]},' * 65}]", "limit of 64"),
    ],
)
def test_a_bad_shape_is_named(tmp_path, text, cause):
    with pytest.raises(DspdhError, match=cause):
        Rig(**{"ignore_zones" if text.startswith("zones") else "attachments": written(tmp_path, text)})
