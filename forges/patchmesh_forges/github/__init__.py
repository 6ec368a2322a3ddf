"""The `Forge` for GitHub and GitHub Enterprise. `client.GitHub` is its entry point."""
