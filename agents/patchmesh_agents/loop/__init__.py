"""The agent loop, which every role that uses a model runs on."""
