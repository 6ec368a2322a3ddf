"""Model providers, retries and prices, and a scripted model server for tests and the demo."""
