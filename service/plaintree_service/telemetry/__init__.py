"""What a service tells its operators: health, Prometheus metrics and logs."""
