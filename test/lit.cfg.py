import os
import platform
import re
import shlex
import shutil
import site
import subprocess
from importlib import import_module
from pathlib import Path

source = Path(__file__).parent
build = Path(config.build_root)

config.name = "qnt"
# Worker processes unpickle the format, so it must be in a module that they can import.
site.addsitedir(str(source / "Support"))
shards = int(os.environ.get("QNT_SHARDS", max(2, len(os.sched_getaffinity(0)) // 2)))
config.test_format = import_module("shards").ShardedTests(shards)
config.suffixes = [".c", ".cpp", ".mlir", ".py", ".test"]
config.excludes = ["Inputs", "Support", "lit.cfg.py"]
config.test_source_root = str(source)
config.test_exec_root = str(build / "test")

# conda-forge keeps FileCheck and its kin in libexec.
llvm = Path(config.llvm_tools)
folders = [build / "bin", llvm, llvm.parent / "libexec" / "llvm", os.environ["PATH"]]
config.environment["PATH"] = os.pathsep.join(map(str, folders))
config.environment["PYTHONPATH"] = f"{source}/Support{os.pathsep}{build}/python"
config.environment["QNT_CACHE_DIR"] = str(build / "test" / "cache")
config.environment["PYTHONDONTWRITEBYTECODE"] = "1"
config.environment["FILECHECK_OPTS"] = "--enable-var-scope"
# AMX rounds some operands, so only the tests that allow for that use it.
config.environment["QNT_AMX"] = "0"
config.environment["CC"] = config.c_compiler
config.environment["CMAKE_GENERATOR"] = config.cmake_generator
for name in os.environ:
    if name.startswith(("CUDA_", "HF_", "PIP_", "QNT_", "SSL_", "REQUESTS_")) or name == "HOME":
        config.environment[name] = os.environ[name]


def succeeds(*command):
    if not shutil.which(command[0]):
        return False
    environment = os.environ | config.environment
    done = subprocess.run(command, env=environment, capture_output=True, check=False)
    return done.returncode == 0


def list_cpus():
    """Goes by the processor's flags. Asking our own tools would hide a target that is broken."""
    if platform.machine() != "x86_64":
        return ["native"]
    flags = set(re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)[1].split())
    v3 = {"abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave"}
    v4 = v3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
    levels = {"native": set(), "x86-64": set(), "x86-64-v3": v3, "x86-64-v4": v4}
    cpus = [name for name, needed in levels.items() if needed <= flags]
    # The highest level gives nearly the code of `native`.
    return cpus if "QNT_SLOW" in os.environ else cpus[:-1]


def has_gpu():
    """NVIDIA's driver starts only if it sees a device."""
    script = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"
    return succeeds(config.python, "-c", script)


def find_torch_python():
    """The user's, or else the one that `tools/dev test` keeps for the build's version of Python."""
    if "QNT_TORCH_PYTHON" in os.environ:
        return shlex.quote(os.environ["QNT_TORCH_PYTHON"])
    script = "import sys; print(sys.implementation.cache_tag)"
    tag = subprocess.check_output([config.python, "-c", script], text=True).strip()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "quant-mlir" / f"torch-{tag}"
    if not (folder / "requirements.txt").exists():
        return ""
    # Its packages are installed without bytecode, since the tests import few of their modules.
    settings = ["PYTHONDONTWRITEBYTECODE=", f"PYTHONPYCACHEPREFIX={folder}/bytecode"]
    return shlex.join(["env", *settings, f"{folder}/bin/python"])


def find_mpi():
    """The ABI's name, and the command that starts ranks."""
    launcher = shutil.which("mpirun.mpich") or shutil.which("mpirun")
    if not launcher:
        return ""
    version = subprocess.run([launcher, "--version"], capture_output=True, text=True, check=False)
    if "Open MPI" in version.stdout:
        return f"openmpi {launcher} --oversubscribe --allow-run-as-root"
    return f"mpich {launcher}"


def find_clang_runtime(name):
    command = [config.c_compiler, f"-print-file-name=libclang_rt.{name}"]
    path = Path(subprocess.check_output(command, text=True).strip())
    return path if path.is_absolute() else None


# What starts a program that wasn't built here, so that it can load our code.
preload = ""
if "address" in config.sanitizer_flags:
    # LLVM's libraries aren't instrumented, so its inline allocators must not poison memory.
    options = "allow_user_poisoning=0:allocator_may_return_null=1:exitcode=99"
    config.environment["ASAN_OPTIONS"] = options
    config.environment["UBSAN_OPTIONS"] = "exitcode=99:print_stacktrace=1"
    config.environment["LSAN_OPTIONS"] = (
        f"suppressions={source}/Support/leaks.txt:print_suppressions=0"
    )
    config.environment["LDFLAGS"] = config.sanitizer_flags
    # MPI loads hwloc's plugins, which leak.
    config.environment["HWLOC_PLUGINS_PATH"] = ""
    runtime = find_clang_runtime(f"asan-{platform.machine()}.so")
    preload = f"env LD_PRELOAD={runtime}:libstdc++.so.6 ASAN_OPTIONS={options}:detect_leaks=0"

mpi, torch_python = find_mpi(), find_torch_python()
has_package = any((build / "python" / "qnt").glob("_native*.so"))
features = {
    "mpi": mpi,
    "gguf": succeeds(config.python, "-c", "import gguf, safetensors"),
    "python-package": has_package,
    "torch": torch_python and has_package and not preload,
    # Tests that download a model, or that import more than PyTorch and transformers.
    "torch-extras": "QNT_TORCH_PYTHON" in os.environ,
    "llama-cpp": "QNT_LLAMA_CPP" in os.environ,
    "numpy": succeeds(config.python, "-c", "import numpy, ml_dtypes"),
    "onnx": succeeds(config.python, "-c", "import onnx"),
    "amx": "amx_bf16" in Path("/proc/cpuinfo").read_text(),
    "x86": platform.machine() == "x86_64",
    "qemu": all(
        map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-g++", "x86_64-linux-gnu-g++"])
    ),
    "ptxas": shutil.which("ptxas"),
    "gpu": has_gpu(),
    "asan": preload,
    "libfuzzer": "fuzzer" in config.sanitizer_flags,
    "tsan": not preload and find_clang_runtime(f"tsan-{platform.machine()}.a"),
    "slow": "QNT_SLOW" in os.environ,
    "model": "QNT_MODEL" in os.environ,
}
config.available_features.update(name for name, is_there in features.items() if is_there)
if not features["numpy"]:
    lit_config.warning(f"tests that run kernels need: pip install -r {source}/requirements.txt")

# Every way of running compiled code that this machine has.
targets = [f"--cpu={name}" for name in list_cpus()] + ["--target=cuda"] * features["gpu"]
config.substitutions += [
    ("%targets", " ".join(targets)),
    ("%mpi", mpi),
    ("%torch_python", torch_python),
    ("%python", shlex.quote(config.python)),
    ("%preload", preload),
    ("%cc", f"{shlex.quote(config.c_compiler)} {config.sanitizer_flags}"),
    ("%cxx", shlex.quote(config.cxx_compiler)),
    ("%cmake", shlex.quote(config.cmake)),
    ("%cpack", shlex.quote(config.cpack)),
    ("%root", shlex.quote(str(source.parent))),
    ("%build", shlex.quote(str(build))),
]
