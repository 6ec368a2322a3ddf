"""The data in Redis, all of which can be rebuilt: budgets, rate limits, locks and lists."""
