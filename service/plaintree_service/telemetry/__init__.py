"""The routes for operators: health checks and Prometheus metrics."""
