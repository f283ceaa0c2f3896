"""The live 3D page of `--view`."""

from dspdh_ros.view.viewer import Viewer, open_view

__all__ = ["Viewer", "open_view"]
