"""For colcon and pip alike."""

from pathlib import Path

from setuptools import find_packages, setup

NAME = "dspdh_ros"
SHARED = [path for top in ("config", "launch", "models") for path in sorted(Path(top).rglob("*"))]

setup(
    name=NAME,
    version="0.1.0",
    description="A robot's 3D pose from an outside depth camera, with no encoders and no markers",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[f"{NAME}*"]),
    package_data={NAME: ["py.typed", "evaluation/report.html", "evaluation/report.js"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"config/ament/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        *((f"share/{NAME}/{path.parent}", [str(path)]) for path in SHARED if path.is_file() and path.suffix != ".pyc"),
    ],
    install_requires=[
        "lz4",
        "mcap>=1.1",
        "numba>=0.60",
        "numpy>=1.24",
        "opencv-python-headless>=4.8",
        "pyyaml>=5.4",
        "rosbags>=0.11",
        "safetensors>=0.4",
        "scipy>=1.10",
        "tqdm",
    ],
    extras_require={
        # The two builds of ONNX Runtime share one folder, so only one may be installed.
        "cpu": ["onnxruntime>=1.18"],
        "gpu": ["onnxruntime-gpu[cuda,cudnn]>=1.21", "onnx"],
        "train": [
            "example-robot-data",
            "matplotlib",
            "meshoptimizer>=0.2.20a0",
            "onnx",
            "onnxscript",
            "pycollada",
            "torch>=2.13",
            "trimesh>=4.6",
            "xacro",
            "yourdfpy",
        ],
        "test": ["hypothesis", "pytest"],
    },
    entry_points={
        "console_scripts": [
            f"dspdh = {NAME}.cli.main:main",
            f"dspdh_node = {NAME}.ros.programs:node",
            f"dspdh_camera = {NAME}.ros.programs:camera",
            f"dspdh_play = {NAME}.ros.programs:play",
        ]
    },
    zip_safe=False,
)
