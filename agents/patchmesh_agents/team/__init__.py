"""The context, write scopes and checks that only the `team` and `retro` flows' roles need."""
