"""The model file (docs/model-file.md): its archive, the codec of its entries, and older formats."""

from embedkit.core.modelfile.archive import (
    FilePath,
    MissingArgumentError,
    ModelFileError,
    blaming,
    is_model_file,
    read,
    write,
)

__all__ = ["FilePath", "MissingArgumentError", "ModelFileError", "blaming", "is_model_file", "read", "write"]
