"""Sessions as the embedder sees them: entries, transcripts, injections and cleanup."""
