"""Commands other than `run`: check, init, demo, triggers, undo, retry, erase and prune."""
