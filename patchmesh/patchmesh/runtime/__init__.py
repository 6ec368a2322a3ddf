"""Running a worker or an orchestrator as a long-lived process."""
