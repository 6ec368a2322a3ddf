"""The orchestrator: flows that decide a task's next steps, and the service that runs them."""
