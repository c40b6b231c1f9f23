"""Moving sessions in from another system, and out again."""
