"""TensorBoard, MLflow, stored episodes and progress."""

import os
from urllib.parse import urlparse


# Not in mlflow.py, which imports Qlib RL: the patch of Qlib's own recorder needs it in any program.
def allow_if_folder(uri: str) -> None:
    """Give MLflow the consent that it asks for before it opens a folder as a store. The user's own setting stays."""
    scheme = urlparse(str(uri)).scheme
    if scheme == "file" or len(scheme) <= 1:  # one letter is a Windows drive
        os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
