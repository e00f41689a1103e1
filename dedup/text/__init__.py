"""From a post's markup to the words that matter."""
