"""What a project's CI workflows, task runners and container files say about running its tests."""
