"""TensorBoard, MLflow, stored episodes and progress."""
