"""Builds fastpw's library against the torch that is installed."""

import os
import re
import subprocess
from pathlib import Path

import torch
from setuptools import Extension, setup  # type: ignore[import-untyped]
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension

ROOT = Path(__file__).resolve().parent
LIBRARY = "fastpw._C"
TOOLKIT = Path(CUDA_HOME or "/usr/local/cuda")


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
    nvcc = TOOLKIT / "bin" / "nvcc"
    if not nvcc.exists():
        raise SystemExit(f"fastpw is compiled with nvcc, and there is no {nvcc}.\n{remedy}")
    banner = subprocess.check_output([nvcc, "--version"], text=True)
    (release,) = re.findall(r"release ([\d.]+)", banner)
    if release.split(".")[0] != wanted.split(".")[0]:
        raise SystemExit(f"torch uses CUDA {wanted}, but {nvcc} is CUDA {release}.\n{remedy}")


class Build(BuildExtension):
    def build_extension(self, extension: Extension) -> None:
        # Without ninja, setuptools would keep a library that was built for another torch or GPU.
        self.force = True
        if self.use_ninja:
            self.precompile_headers(extension)
        super().build_extension(extension)

    def precompile_headers(self, extension: Extension) -> None:
        self.compiler.src_extensions.append(".h")
        (compiled,) = self.compiler.compile(
            ["csrc/torch_headers.h"],
            output_dir=str(Path(self.build_temp, "headers")),
            macros=extension.define_macros,
            include_dirs=extension.include_dirs,
            extra_postargs=extension.extra_compile_args,
        )
        # The compiler takes x.h.gch in place of x.h, and x.h itself if it cannot use that.
        header = Path(compiled).resolve().with_suffix(".h")
        links = {header: ROOT / "csrc/torch_headers.h", header.with_suffix(".h.gch"): compiled}
        for link, target in links.items():
            link.unlink(missing_ok=True)
            link.symlink_to(Path(target).resolve())
        extension.extra_compile_args["cxx"] += ["-include", str(header)]

    def run(self) -> None:
        """Leaves a note beside the library of the torch that it belongs to."""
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
            depends=files("*.h", "*.cuh", "*.inc"),
            include_dirs=[str(ROOT / "csrc"), str(TOOLKIT / "include" / "cccl")],
            libraries=["cublas", "cublasLt"],
            define_macros=[
                # Without this, some of ATen's headers include those of every op.
                ("AT_PER_OPERATOR_HEADERS", None),
                # Ninja recompiles when this changes, whatever the dates of torch's files.
                ("FASTPW_BUILT_FOR_TORCH", re.sub(r"\W", "_", torch.__version__)),
            ],
            extra_compile_args={
                "cxx": ["-std=c++20", "-O2", "-g0", "-fvisibility=hidden", "-Wno-sign-compare"],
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
