"""Take a trained model out: as ONNX files, or one bar at a time."""
