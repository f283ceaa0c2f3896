"""Import the robots that are shipped without a network into `config/imported`. Needs the `train` extra."""

import shutil

from dspdh_ros import resources
from dspdh_ros.robot.cache import store
from dspdh_ros.robot.importer import import_robot

for name in ("panda", "ur5"):
    robot, folder = import_robot(name), resources.share() / "config" / "imported" / name
    shutil.rmtree(folder, ignore_errors=True)
    store(robot, folder)
    print(f"Wrote {folder}: {len(robot.surface.faces):,} faces")
