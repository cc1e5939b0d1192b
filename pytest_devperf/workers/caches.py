"""Where a worker's compilers and autotuners keep what they have made and chosen."""

from pathlib import Path

CHOICES = "DEVPERF_CHOICES_DIR"
_CACHES = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "HELION_CACHE_DIR", CHOICES


def own_caches(folder: str | Path, with_driver: bool = False) -> dict[str, str]:
    """The variables that move the caches into this folder. The driver's holds no choices."""
    names = (*_CACHES, "CUDA_CACHE_PATH") if with_driver else _CACHES
    return {name: str(Path(folder, name.lower())) for name in names}
