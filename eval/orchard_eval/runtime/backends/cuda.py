"""The few calls of CUDA's runtime that TensorRT needs. JetPack has no PyCUDA, and compiling it is slow."""

import ctypes
import ctypes.util
import weakref
from functools import lru_cache
from typing import Any, Sequence

import numpy as np

from ..bundle import BundleError

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2


@lru_cache(maxsize=1)
def _library() -> Any:
    name = ctypes.util.find_library("cudart")
    if name is None:
        raise BundleError("libcudart", "was not found", "Install CUDA, or add its folder to LD_LIBRARY_PATH.")
    return ctypes.CDLL(name)


def _call(function: str, *arguments: object) -> None:
    status = getattr(_library(), function)(*arguments)
    if status:
        raise BundleError(function, f"failed with CUDA error {status}", "Check the GPU and its free memory.")


class Buffer:
    """A float32 array on the GPU, and its copy on the host."""

    def __init__(self, shape: Sequence[int]) -> None:
        self._host = np.empty(tuple(shape), np.float32)
        self._size, self._pointer = ctypes.c_size_t(self._host.nbytes), ctypes.c_void_p()
        _call("cudaMalloc", ctypes.byref(self._pointer), self._size)
        weakref.finalize(self, _library().cudaFree, self._pointer)
        self.address = self._pointer.value

    def upload(self, array: np.ndarray) -> None:
        source = np.ascontiguousarray(array, np.float32).reshape(self._host.shape)
        _call("cudaMemcpy", self._pointer, source.ctypes.data_as(ctypes.c_void_p), self._size, HOST_TO_DEVICE)

    def download(self) -> np.ndarray:
        target = self._host.ctypes.data_as(ctypes.c_void_p)
        _call("cudaMemcpy", target, self._pointer, self._size, DEVICE_TO_HOST)
        return self._host
