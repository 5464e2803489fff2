"""What the event display and the plots show of the whole barrel."""
