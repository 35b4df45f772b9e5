"""Builds fastpw's library against the torch that is installed."""

import os
from pathlib import Path

import torch
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension

ROOT = Path(__file__).resolve().parent


def files(*patterns: str) -> list[str]:
    found = (path for pattern in patterns for path in (ROOT / "csrc").rglob(pattern))
    return sorted(str(path.relative_to(ROOT)) for path in found)


def check_toolchain() -> None:
    if torch.version.cuda is None:
        raise SystemExit(
            f"fastpw needs a CUDA build of torch, and {torch.__version__} is not one.\n"
            "Install one with: pip install --force-reinstall torch"
        )
    if CUDA_HOME is None or not Path(CUDA_HOME, "bin", "nvcc").exists():
        raise SystemExit(
            f"fastpw is compiled with nvcc, which was not found (CUDA_HOME is {CUDA_HOME}).\n"
            f"Install the CUDA {torch.version.cuda} toolkit, then: export CUDA_HOME=/usr/local/cuda"
        )


check_toolchain()
if not torch.cuda.is_available():
    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "9.0+PTX")
(ROOT / "torch_ext/fastpw/_build_info.py").write_text(
    f'"""Written by setup.py."""\n\nTORCH = "{torch.__version__}"\nCUDA = "{torch.version.cuda}"\n'
)

setup(
    ext_modules=[
        CUDAExtension(
            "fastpw._C",
            files("*.cpp", "*.cu"),
            depends=files("*.h", "*.cuh"),
            include_dirs=[str(ROOT / "csrc")],
            libraries=["cublas"],
            extra_compile_args={
                "cxx": ["-std=c++20", "-O2", "-g0", "-fvisibility=hidden"],
                "nvcc": ["-std=c++20", "-O3", "-Xfatbin=-compress-all", "-Xcompiler=-fvisibility=hidden"],
            },
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
