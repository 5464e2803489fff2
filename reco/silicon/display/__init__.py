"""What the event display and the plots show of a silicon detector."""
