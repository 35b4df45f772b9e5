"""Builds fastpw's library against the torch that is installed."""

import os
import re
import subprocess
from pathlib import Path

import torch
from setuptools import setup  # type: ignore[import-untyped]
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension

ROOT = Path(__file__).resolve().parent
LIBRARY = "fastpw._C"


def files(*patterns: str) -> list[str]:
    found = (path for pattern in patterns for path in (ROOT / "csrc").rglob(pattern))
    return sorted(str(path.relative_to(ROOT)) for path in found)


def check_toolchain() -> None:
    wanted = torch.version.cuda
    if wanted is None:
        raise SystemExit(
            f"fastpw needs a CUDA build of torch, and {torch.__version__} is not one.\n"
            "Install one with: pip install --force-reinstall torch"
        )
    remedy = f"Install the CUDA {wanted} toolkit, then: export CUDA_HOME=/usr/local/cuda-{wanted}"
    nvcc = Path(CUDA_HOME or "/usr/local/cuda", "bin", "nvcc")
    if not nvcc.exists():
        raise SystemExit(f"fastpw is compiled with nvcc, and there is no {nvcc}.\n{remedy}")
    banner = subprocess.check_output([nvcc, "--version"], text=True)
    (release,) = re.findall(r"release ([\d.]+)", banner)
    if release.split(".")[0] != wanted.split(".")[0]:
        raise SystemExit(f"torch uses CUDA {wanted}, but {nvcc} is CUDA {release}.\n{remedy}")


class Build(BuildExtension):
    """Leaves a note beside the library of the torch that it belongs to."""

    def run(self) -> None:
        super().run()
        Path(self.get_ext_fullpath(LIBRARY)).with_name("_build_info.py").write_text(
            f'TORCH = "{torch.__version__}"\nCUDA = "{torch.version.cuda}"\n'
        )


check_toolchain()
if not torch.cuda.is_available():
    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "9.0+PTX")

setup(
    # The library uses parts of torch whose ABI changes with every minor version.
    install_requires=["torch=={}.{}.*".format(*torch.__version__.split("."))],
    ext_modules=[
        CUDAExtension(
            LIBRARY,
            files("*.cpp", "*.cu"),
            depends=files("*.h", "*.cuh"),
            include_dirs=[str(ROOT / "csrc")],
            libraries=["cublas"],
            extra_compile_args={
                "cxx": ["-std=c++20", "-O2", "-g0", "-fvisibility=hidden"],
                "nvcc": [
                    "-std=c++20",
                    "-O3",
                    "-Xfatbin=-compress-all",
                    "-Xcompiler=-fvisibility=hidden",
                ],
            },
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": Build},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
