"""From encoded questions to scored candidates, in memory. The job and its replays share this."""
