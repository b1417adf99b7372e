"""What runs beside the requests: child processes, the job queue, polling, logs, metrics and shutdown."""
