"""What moderators read, and the verdicts that they send back."""
