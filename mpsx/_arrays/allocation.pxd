from mpsx._arrays.ndarray cimport NDArray
from mpsx._native.device cimport Device


cpdef NDArray try_to_share(values, Device device)
