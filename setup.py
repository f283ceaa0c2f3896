"""For colcon and pip alike."""

from pathlib import Path

from setuptools import find_packages, setup

NAME = "dspdh_ros"
SHARED = [path for top in ("config", "launch", "models") for path in sorted(Path(top).rglob("*"))]

# ONNX Runtime, torch and TensorRT must share one CUDA, since the cuDNNs of two would overwrite each other. Python 3.10
# gets no ONNX Runtime for CUDA 13. On Arm, which is JetPack 6, the system has CUDA and TensorRT, and PyPI no wheel.
CUDA_12 = 'python_version < "3.11" and platform_machine != "aarch64"'
CUDA_13 = 'python_version >= "3.11"'
JETPACK_6 = 'python_version < "3.11" and platform_machine == "aarch64"'
GPU = [
    "onnx",
    f"onnxruntime-gpu[cuda,cudnn]>=1.21; {CUDA_12}",
    f"onnxruntime-gpu[cuda,cudnn]>=1.27; {CUDA_13}",
    f"onnxruntime-gpu>=1.20; {JETPACK_6}",
]

setup(
    name=NAME,
    version="0.1.0",
    description="A robot's 3D pose from an outside depth camera, with no encoders and no markers",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[f"{NAME}*"]),
    package_data={NAME: ["py.typed", "evaluation/report.html", "evaluation/report.js", "view/head.html"]},
    data_files=[
        (f"share/{NAME}", ["package.xml"]),
        *((f"share/{NAME}/{path.parent}", [str(path)]) for path in SHARED if path.is_file() and path.suffix != ".pyc"),
        # Last, because colcon sees only the last destination of a file that is listed twice.
        ("share/ament_index/resource_index/packages", [f"config/ament/{NAME}"]),
    ],
    install_requires=[
        "av>=14",
        "coverage>=7.6.1",  # not used, but Numba does not import beside an older one, such as apt's colcon brings
        "charset-normalizer",
        "lz4",
        "mcap>=1.1",
        "numba>=0.60",
        "numpy>=1.24",
        "opencv-python-headless>=4.8",
        "pillow",  # trimesh needs it for a mesh with a texture
        "pycollada",
        "pyyaml>=5.4",
        "rosbags>=0.11",
        "safetensors>=0.4",
        "scipy>=1.10",
        "tqdm",
        "trimesh>=4.6",
        "xacro",
        "zstandard",
    ],
    extras_require={
        # The two builds of ONNX Runtime share one folder, so only one may be installed.
        "cpu": ["onnxruntime>=1.18"],
        "gpu": GPU,
        "tensorrt": [*GPU, f"tensorrt-cu12-libs>=10.9,<11; {CUDA_12}", f"tensorrt-cu13-libs>=10.15,<11; {CUDA_13}"],
        "train": [
            "example-robot-data",
            "matplotlib",
            "onnx",
            "onnxscript",
            # torch brings a new setuptools, which needs this packaging. From 80 on, colcon cannot --symlink-install.
            "packaging>=24.2",
            "setuptools<80",
            'torch==2.10.*; python_version < "3.11"',  # the last for CUDA 12
            f"torch>=2.13; {CUDA_13}",
        ],
        "view": ["viser>=1.1.1,<2"],
        "test": ["hypothesis", "playwright", "pytest", "viser>=1.1.1,<2", "yourdfpy"],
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
