"""The Open Inference Protocol (v2), as an adapter on `POST /predict`."""
