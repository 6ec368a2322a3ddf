"""Measures the gate: its verdicts on real commits, and the time that they take."""
