from typing import Any, TypeAlias

# A NumPy array, a torch tensor or any DLPack tensor.
Array: TypeAlias = Any
# NumPy's dtype, torch's, or a name such as "bfloat16".
DType: TypeAlias = Any

__version__: str

class Error(RuntimeError): ...

def num_threads() -> int: ...
def set_num_threads(count: int) -> None: ...
