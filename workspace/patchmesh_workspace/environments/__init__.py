"""What a project needs in order to run: dependencies, services and the user's grants."""
