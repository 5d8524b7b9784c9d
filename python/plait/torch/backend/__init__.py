"""The backend of `torch.distributed.init_process_group("plait")`."""

from plait.torch.backend.process_group import ProcessGroup

__all__ = ["ProcessGroup"]
