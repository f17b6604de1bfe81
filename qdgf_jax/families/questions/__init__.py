"""T5 and mT5, which answer each task as a question."""
