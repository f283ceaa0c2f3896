# Franka Emika Panda. It is shipped as `scripts/import_robots.py` imports it, and uses the general network.
urdf: package://example-robot-data/robots/panda_description/urdf/panda.urdf
optional_links: [panda_hand]
licence: panda.license
