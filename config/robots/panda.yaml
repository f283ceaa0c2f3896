# Franka Emika Panda. No model is shipped: `dspdh train panda --out FOLDER` makes one.
urdf: package://example-robot-data/robots/panda_description/urdf/panda.urdf
optional_links: [panda_hand]
