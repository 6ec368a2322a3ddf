"""The parts that flows are composed of, such as planning and the revision loop."""
